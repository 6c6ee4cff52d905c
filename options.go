package sqllock

import (
	"log/slog"
	"time"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/internal/setup"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/tracing"
)

// An Option configures a [Client]. Package metrics has one more, for Prometheus.
type Option func(*config)

type config = setup.Config

// WithoutMigrations has Open only check that the tables are up to date, and return
// sqldb.ErrNoSchema otherwise. It is for a schema that you apply with your own tool.
func WithoutMigrations() Option { return func(c *config) { c.NoMigrations = true } }

// WithStrategy sets how leases are held, as in WithStrategy(advisory.New). The default is
// uniquekey, which works everywhere. Leases of two strategies do not exclude each other.
func WithStrategy(strategy func(*sqldb.DB) driver.Driver) Option {
	return func(c *config) { c.Strategy = strategy }
}

// WithNamespace keeps the client's keys, jobs, tasks and requests apart from those of
// other applications on the database. A namespace is up to 128 bytes.
func WithNamespace(name string) Option { return func(c *config) { c.Namespace = name } }

// WithTTL sets how long a dead replica keeps its leases, jobs, tasks and requests: from
// 1 second to 24 hours, 30 seconds by default. It does not limit the work.
func WithTTL(d time.Duration) Option { return func(c *config) { c.TTL = &d } }

// WithGrace sets how long running jobs and tasks may go on at a shutdown, before their
// contexts are cancelled. The default is 30 seconds.
func WithGrace(d time.Duration) Option {
	return func(c *config) {
		c.Cron, c.Tasks = append(c.Cron, scheduler.WithGrace(d)), append(c.Tasks, tasks.WithGrace(d))
	}
}

// WithLogger sets where every part logs. The default is the handle's logger, or else slog.Default.
func WithLogger(l *slog.Logger) Option { return func(c *config) { c.Logger = l } }

// WithTracer has every part make spans. The module contrib/otelsqllock has a tracer for OpenTelemetry.
func WithTracer(t tracing.Tracer) Option { return func(c *config) { c.Tracer = t } }

// WithLockOptions passes options to [Client.Locker].
func WithLockOptions(opts ...lock.Option) Option {
	return func(c *config) { c.Locks = append(c.Locks, opts...) }
}

// WithCronOptions passes options to [Client.Cron].
func WithCronOptions(opts ...scheduler.Option) Option {
	return func(c *config) { c.Cron = append(c.Cron, opts...) }
}

// WithTaskOptions passes options to [Client.Tasks].
func WithTaskOptions(opts ...tasks.Option) Option {
	return func(c *config) { c.Tasks = append(c.Tasks, opts...) }
}

// WithRequestOptions passes options to [Client.Requests].
func WithRequestOptions(opts ...idempotency.Option) Option {
	return func(c *config) { c.Requests = append(c.Requests, opts...) }
}
