package metrics

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/singleflight"

	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/tasks"
)

const (
	// maxDepth bounds the work of one count, for each kind and state.
	maxDepth = 10_000
	// countTimeout outlasts the scrape. MySQL goes on with a query whose client has
	// left, so to give up on each scrape's query would pile them up in the server.
	countTimeout = time.Minute
	// maxStale is how long after its end a count may stand in for one that is slow.
	maxStale = countTimeout * 3 / 2
)

var (
	depthDesc   = prometheus.NewDesc("sqllock_tasks", "Tasks in the database, counted up to 10,000.", []string{"kind", "state"}, nil)
	oldestDesc  = prometheus.NewDesc("sqllock_tasks_oldest_seconds", "How long the first waiting task has been due.", []string{"kind"}, nil)
	countedDesc = prometheus.NewDesc("sqllock_tasks_counted", "1 if this scrape has the counts of tasks, and 0 if counting failed or is overdue.", nil, nil)
)

// QueueDepth returns a collector of how many tasks q's namespace has, and of the age of
// the oldest. A scrape asks the database, and waits for at most two seconds. Only one
// count runs at a time, however many scrapes there are. Errors go to slog.Default.
func QueueDepth(q *tasks.Queue) prometheus.Collector { return &depth{count: q.Counts} }

type depth struct {
	count func(context.Context, int) ([]tasks.Count, error)

	counting singleflight.Group

	mu      sync.Mutex
	counts  []tasks.Count
	counted time.Time // zero if the last count failed
}

func (d *depth) Describe(ch chan<- *prometheus.Desc) {
	ch <- depthDesc
	ch <- oldestDesc
	ch <- countedDesc
}

// Collect reports a failure as a gauge. An invalid metric would fail the whole scrape,
// and lose the application's other metrics just when its database is down.
func (d *depth) Collect(ch chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		if m, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, value, labels...); err == nil { // no queue accepts a kind that is not UTF-8
			ch <- m
		}
	}
	select {
	case <-d.counting.DoChan("", d.refresh):
	case <-time.After(pause.Stalled):
	}
	d.mu.Lock()
	counts, counted := d.counts, d.counted
	d.mu.Unlock()
	if time.Since(counted) > maxStale {
		gauge(countedDesc, 0)
		return
	}
	gauge(countedDesc, 1)
	for _, c := range counts {
		gauge(depthDesc, float64(c.Waiting), c.Kind, string(tasks.Waiting))
		gauge(depthDesc, float64(c.Delayed), c.Kind, string(tasks.Delayed))
		gauge(depthDesc, float64(c.Running), c.Kind, string(tasks.Running))
		gauge(depthDesc, float64(c.Dead), c.Kind, string(tasks.Dead))
		gauge(oldestDesc, c.Oldest.Seconds(), c.Kind)
	}
}

// refresh keeps its result for Collect, which may have stopped waiting for it.
func (d *depth) refresh() (any, error) {
	ctx, cancel := context.WithTimeout(context.Background(), countTimeout)
	defer cancel()
	counts, err := d.count(ctx, maxDepth)
	counted := time.Now()
	if err != nil {
		counted = time.Time{}
		slog.Warn("sqllock: cannot count tasks for the metrics", "error", err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.counts, d.counted = counts, counted
	return nil, err
}
