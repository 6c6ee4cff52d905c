package sqldb

import (
	"context"
	"database/sql"
	"log/slog"

	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/tracing"
)

// DB is a handle on a database. It is safe for concurrent use.
type DB struct{ handle }

type (
	handle  = store.Handle
	options = store.Options
)

// Tx is a transaction of the caller's. *sql.Tx and *sqlx.Tx fit it as they
// are, and pgdb.Tx adapts a pgx.Tx. sqllock never calls Commit: it is here so
// that a pool cannot be passed by mistake.
type Tx interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	Commit() error
}

// ErrNoSchema reports that the migrations have not been applied.
var ErrNoSchema = store.ErrNoSchema

// An Option configures a handle.
type Option func(*options)

// WithSchema keeps the tables in a Postgres schema, whatever the search path of a
// connection or of a caller's transaction. migrations.Up creates the schema if it
// is missing. The name is taken exactly, without quotes or folding of case, and an
// empty one leaves the choice to the search path.
//
// Keys of the advisory strategy belong to the whole database: use a namespace to
// keep those apart. On MySQL, MariaDB and SQLite, and with a name that Postgres
// cannot have, every call returns lock.ErrUnsupported.
func WithSchema(name string) Option { return func(o *options) { o.Schema = name } }

// WithConnections raises the number of connections that sqllock may open beside the
// pool, from the default of four. They are opened with the pool's settings and hooks.
// All handles on one pool share them, so the highest number that any was given applies.
// The sessions that hold forupdate and advisory locks have a limit of their own.
func WithConnections(n int) Option { return func(o *options) { o.Connections = n } }

// WithoutReaper stops this handle from deleting expired rows. The tables then
// grow until package reaper, or another process, does it.
func WithoutReaper() Option { return func(o *options) { o.NoReaper = true } }

// WithReapHook calls fn each time the reaper has deleted rows of a table. fn is
// called on another goroutine, so it cannot hold up or end the reaper.
func WithReapHook(fn func(table string, rows int64)) Option {
	return func(o *options) {
		if fn != nil {
			o.OnReap.Add(func(r store.Reaped) { fn(r.Table, r.Rows) })
		}
	}
}

// A Rerun says that the function of a transaction that sqllock began is about to be
// called again, because its last run lost a race and was rolled back.
type Rerun struct {
	// Call is "txlock", "fence", "request", "job" or "task".
	Call string
	// Run is the number of the run that follows, from 2.
	Run int
	// Cause is "busy_key" if the last run gave up on a key, "deadlock", or
	// "stale_snapshot", which includes a serialization failure.
	Cause string
	// Namespace and Key name the lock that it lost on, if it lost on one.
	Namespace, Key string
	Err            error
}

// WithRerunHook calls fn for each [Rerun] of a transaction on this handle. It is called
// as lock.WithHook describes, so it cannot hold up or end the transaction.
func WithRerunHook(fn func(Rerun)) Option {
	return func(o *options) {
		if fn != nil {
			o.OnRerun.Add(func(r store.Rerun) { fn(Rerun(r)) })
		}
	}
}

// WithLogger sets where the reaper and fence.Guard report. The default is slog.Default.
func WithLogger(l *slog.Logger) Option { return func(o *options) { o.Logger = l } }

// WithTracer has jobs, tasks, idempotent requests and txlocks on this handle make spans,
// and keeps an instrumented driver from beginning a trace for each background statement.
// For leases, also give the tracer to lock.WithTracer.
func WithTracer(t tracing.Tracer) Option { return func(o *options) { o.Tracer = t } }

// SingleWriter vouches that every client of a Galera or multi-primary cluster
// uses the same node. Without it such a cluster is refused.
func SingleWriter() Option { return func(o *options) { o.SingleWriter = true } }

// SessionPooler vouches that each Postgres connection keeps one server session
// although it seems to pass through a pooler, as with PgBouncer in session mode
// or a wrapped driver (otelsql needs no option). Through a transaction pooler it is unsafe.
func SessionPooler() Option { return func(o *options) { o.SessionPooler = true } }
