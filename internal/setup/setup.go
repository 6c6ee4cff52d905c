// Package setup has what the options of sqllock.Open set, so that package metrics can make one.
package setup

import (
	"log/slog"
	"time"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/tracing"
)

// Config says how to make a client.
type Config struct {
	NoMigrations bool
	Strategy     func(*sqldb.DB) driver.Driver
	Namespace    string
	TTL          *time.Duration // nil for each part's default
	Logger       *slog.Logger
	Tracer       tracing.Tracer

	// Each part's own options come after those above.
	Handle   []sqldb.Option
	Locks    []lock.Option
	Cron     []scheduler.Option
	Tasks    []tasks.Option
	Requests []idempotency.Option

	// Attach is called once the parts are made, and what it returns when they are closed.
	Attach []func(*tasks.Queue) (detach func(), err error)
}

// A Mistake is a refusal of the options, as opposed to a failure of the database.
type Mistake struct{ Err error }

func (m Mistake) Error() string { return m.Err.Error() }
func (m Mistake) Unwrap() error { return m.Err }
