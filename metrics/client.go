package metrics

import (
	"errors"
	"fmt"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/internal/setup"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/txlock"
)

// Prometheus is an option of [sqllock.Open] that registers every metric of the client, with the
// depth of its queue, until it is closed.
//
//	client, err := sqllock.Open(ctx, db, metrics.Prometheus(prometheus.DefaultRegisterer))
//
// For two clients in one registry, give each a label with [prometheus.WrapRegistererWith].
func Prometheus(registry prometheus.Registerer, opts ...Option) sqllock.Option {
	return func(cfg *setup.Config) {
		c := New(opts...)
		cfg.Handle = append(cfg.Handle, c.ForHandle())
		cfg.Locks = append(cfg.Locks, lock.WithHook(c.Lock))
		cfg.Cron = append(cfg.Cron, scheduler.WithHook(c.Job))
		cfg.Tasks = append(cfg.Tasks, tasks.WithHook(c.Task))
		cfg.Requests = append(cfg.Requests, idempotency.WithHook(c.Request))
		cfg.Attach = append(cfg.Attach, func(q *tasks.Queue) (func(), error) {
			add(c, QueueDepth(q))
			if registry == nil {
				return nil, errors.New("sqllock: metrics.Prometheus needs a registry, such as prometheus.DefaultRegisterer")
			}
			if err := registry.Register(c); err != nil {
				return nil, fmt.Errorf("sqllock: registering the metrics: %w; give each client in one registry a label, with prometheus.WrapRegistererWith", err)
			}
			return func() { registry.Unregister(c) }, nil
		})
	}
}

// ForHandle is an option of a database handle, for a program that makes the parts itself. It
// counts the handle's txlocks, reruns and reaped rows, and starts the counters of each job
// and kind at zero when that is given a function.
func (c *Collector) ForHandle() sqldb.Option {
	return func(o *store.Options) {
		sqldb.WithReapHook(c.Reaped)(o)
		sqldb.WithRerunHook(c.Rerun)(o)
		txlock.WithHook(c.Lock)(o)
		o.OnJob, o.OnTask = c.ExpectJob, c.ExpectTask
	}
}
