package metrics

import (
	"cmp"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/tasks"
)

// A Collector is a prometheus.Collector whose other methods are hooks.
type Collector struct {
	group func(namespace, key string) string
	all   []prometheus.Collector

	wait, hold, lateness                           *prometheus.HistogramVec
	attempts, lost, reaped, runs, requests, reruns *prometheus.CounterVec
	held, lastSuccess                              *prometheus.GaugeVec

	taskTime             *prometheus.HistogramVec
	taskRuns, taskDeaths *prometheus.CounterVec
}

// An Option configures a collector.
type Option func(*Collector)

// WithGroup gives the lock metrics a "group" label, from a call's namespace and
// first key. fn must have few results. Without it, keys never become labels.
func WithGroup(fn func(namespace, key string) string) Option {
	return func(c *Collector) { c.group = fn }
}

// New returns a collector, to be registered and given to the hooks.
func New(opts ...Option) *Collector {
	c := &Collector{}
	for _, o := range opts {
		o(c)
	}
	var group []string
	if c.group != nil {
		group = []string{"group"}
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return add(c, prometheus.NewCounterVec(prometheus.CounterOpts{Namespace: "sqllock", Name: name, Help: help}, labels))
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return add(c, prometheus.NewGaugeVec(prometheus.GaugeOpts{Namespace: "sqllock", Name: name, Help: help}, labels))
	}
	seconds := func(name, help string, labels ...string) *prometheus.HistogramVec {
		buckets := prometheus.ExponentialBuckets(0.001, 4, 12) // to 70 minutes
		return add(c, prometheus.NewHistogramVec(prometheus.HistogramOpts{Namespace: "sqllock", Name: name, Help: help, Buckets: buckets}, labels))
	}
	c.wait = seconds("lock_wait_seconds", "Time from asking for a lock to the answer.", group...)
	c.hold = seconds("lock_hold_seconds", "Time from acquiring a lock to its release or loss.", group...)
	c.attempts = counter("lock_attempts_total", "Calls for a lock, by outcome.", append(group, "outcome")...)
	c.held = gauge("locks_held", "Locks held by this process.", group...)
	c.lost = counter("locks_lost_total", "Leases lost before their work ended.", group...)
	c.reaped = counter("reaped_rows_total", "Expired rows deleted.", "table")
	// Prometheus keeps the label "job" for itself.
	c.runs = counter("job_runs_total", "Attempts at a tick, and stretches of ticks that did not run, by outcome.", "name", "outcome")
	c.lateness = seconds("job_lateness_seconds", "Time from a tick to the start of its first attempt.", "name")
	c.lastSuccess = gauge("job_last_success_timestamp_seconds", "When a run on this instance last succeeded.", "name")
	c.taskRuns = counter("task_runs_total", "Attempts at a task, by outcome.", "kind", "outcome")
	c.taskTime = seconds("task_run_seconds", "Time from the start of an attempt at a task to its end.", "kind")
	c.taskDeaths = counter("task_deaths_total", "Tasks that were given up.", "kind")
	c.requests = counter("idempotency_requests_total", "Idempotent calls, by outcome.", "outcome")
	c.reruns = counter("transaction_reruns_total", "Transactions whose function was called again, by call and cause.", "call", "cause")

	// A counter that first appears at 1 shows no increase.
	if c.group == nil {
		c.lost.WithLabelValues()
		c.held.WithLabelValues()
		c.attempts.WithLabelValues(string(lock.Failed))
	}
	c.requests.WithLabelValues(string(idempotency.Unknown))
	return c
}

func add[C prometheus.Collector](c *Collector, metric C) C {
	c.all = append(c.all, metric)
	return metric
}

// Describe implements prometheus.Collector.
func (c *Collector) Describe(ch chan<- *prometheus.Desc) {
	for _, metric := range c.all {
		metric.Describe(ch)
	}
}

// Collect implements prometheus.Collector.
func (c *Collector) Collect(ch chan<- prometheus.Metric) {
	for _, metric := range c.all {
		metric.Collect(ch)
	}
}

// Lock is a hook for lock.WithHook and txlock.WithHook.
func (c *Collector) Lock(e lock.Event) {
	var group []string
	if c.group != nil {
		key := append(e.Keys[:len(e.Keys):len(e.Keys)], "")[0] // a call that failed may have none
		group = []string{strings.ToValidUTF8(c.group(e.Namespace, key), "?")}
	}
	switch e.Kind {
	case lock.Lost:
		c.lost.WithLabelValues(group...).Inc()
		fallthrough
	case lock.Released:
		c.held.WithLabelValues(group...).Dec()
		c.hold.WithLabelValues(group...).Observe(e.Duration.Seconds())
	case lock.Acquired:
		if !e.Untracked {
			c.held.WithLabelValues(group...).Inc()
		}
		c.lost.WithLabelValues(group...)
		fallthrough
	default:
		c.wait.WithLabelValues(group...).Observe(e.Duration.Seconds())
		c.attempts.WithLabelValues(append(group, string(e.Kind))...).Inc()
	}
}

// ExpectJob starts the counters of a job, or of a kind of stored schedule, at zero, so that
// its first failure shows as an increase. [Prometheus] and [Collector.ForHandle] call it for you.
func (c *Collector) ExpectJob(name string) {
	for _, o := range []scheduler.Outcome{scheduler.Succeeded, scheduler.Failed, scheduler.TimedOut, scheduler.Crashed, scheduler.Stopped, scheduler.Missed} {
		c.runs.WithLabelValues(name, string(o))
	}
}

// Job is a hook for scheduler.WithHook. Stored schedules are counted by their kind.
func (c *Collector) Job(r scheduler.Record) {
	name := strings.ToValidUTF8(cmp.Or(r.Kind, r.Job), "?")
	c.ExpectJob(name)
	c.runs.WithLabelValues(name, string(r.Outcome)).Inc()
	if r.Attempt == 1 {
		c.lateness.WithLabelValues(name).Observe(r.Start.Sub(r.Tick).Seconds())
	}
	if r.Outcome == scheduler.Succeeded {
		c.lastSuccess.WithLabelValues(name).Set(float64(r.Start.Add(r.Duration).UnixMilli()) / 1000)
	}
}

// ExpectTask is ExpectJob for a kind of task.
func (c *Collector) ExpectTask(kind string) {
	for _, o := range []tasks.Outcome{tasks.Succeeded, tasks.Failed, tasks.TimedOut, tasks.Crashed, tasks.Stopped, tasks.Snoozed} {
		c.taskRuns.WithLabelValues(kind, string(o))
	}
	c.taskDeaths.WithLabelValues(kind)
}

// Task is a hook for tasks.WithHook. [QueueDepth] has the tasks that are yet to run.
func (c *Collector) Task(e tasks.Event) {
	c.ExpectTask(e.Kind)
	c.taskRuns.WithLabelValues(e.Kind, string(e.Outcome)).Inc()
	c.taskTime.WithLabelValues(e.Kind).Observe(e.Duration.Seconds())
	if e.Dead {
		c.taskDeaths.WithLabelValues(e.Kind).Inc()
	}
}

// Request is a hook for idempotency.WithHook.
func (c *Collector) Request(o idempotency.Outcome) { c.requests.WithLabelValues(string(o)).Inc() }

// Rerun is a hook for sqldb.WithRerunHook.
func (c *Collector) Rerun(r sqldb.Rerun) { c.reruns.WithLabelValues(r.Call, r.Cause).Inc() }

// Reaped is a hook for sqldb.WithReapHook.
func (c *Collector) Reaped(table string, rows int64) {
	c.reaped.WithLabelValues(table).Add(float64(rows))
}
