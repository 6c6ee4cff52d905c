package scheduler

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/sqllock/sqllock/internal/hooks"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/work"
)

// An Option configures a [Scheduler].
type Option func(*config) error

type config struct {
	workers int
	grace   time.Duration
	history time.Duration
	hooks   hooks.List[Record]
	logger  *slog.Logger
}

var defaultConfig = config{workers: work.DefaultWorkers, grace: 30 * time.Second, history: 30 * 24 * time.Hour}

func (c *config) log() *slog.Logger {
	if c.logger == nil {
		return slog.Default()
	}
	return c.logger
}

// WithWorkers sets how many jobs this instance runs at once. The default is 256.
// Jobs and tasks that hold a transaction also share three quarters of the pool's size
// less one, or 10 connections if it has no limit. A tick that finds no worker waits for one.
func WithWorkers(n int) Option {
	return func(c *config) error {
		c.workers = n
		if n < 1 {
			return fmt.Errorf("%d workers could run nothing", n)
		}
		return nil
	}
}

// WithGrace sets how long running jobs may go on once the context of Run, or of a
// wrapped job's call, has ended, before their own contexts are cancelled. The default is 30 seconds.
func WithGrace(d time.Duration) Option {
	return func(c *config) error {
		c.grace = d
		if d < 0 {
			return fmt.Errorf("grace period %v is negative", d)
		}
		return pause.CheckUnit("the grace period", d)
	}
}

// WithHistory sets how long records are kept. The default is 30 days.
func WithHistory(d time.Duration) Option {
	return func(c *config) error {
		c.history = d
		if d <= 0 {
			return fmt.Errorf("history period %v is not positive", d)
		}
		return nil
	}
}

// WithHook adds a function that is told of each final record that this instance
// writes. It is called on another goroutine, with one record at a time and in order.
// If it blocks, later records are queued and in the end dropped. A panic in it is
// logged. Run waits up to 2 seconds for the queue before it returns. So does a
// call of a [Wrapped] job whose context has ended; any other waits up to 50 ms.
func WithHook(fn func(Record)) Option {
	return func(c *config) error {
		if fn == nil {
			return errors.New("WithHook needs a function")
		}
		c.hooks.Add(fn)
		return nil
	}
}

// WithLogger sets where failed runs and database errors are logged. The default
// is slog.Default.
func WithLogger(l *slog.Logger) Option {
	return func(c *config) error { c.logger = l; return nil }
}

// A JobOption configures one job.
type JobOption func(*job) error

// WithTimeout cancels each attempt's context after d. The job counts as running
// until its function returns.
func WithTimeout(d time.Duration) JobOption {
	return func(j *job) error {
		j.timeout = d
		if d <= 0 {
			return fmt.Errorf("timeout %v is not positive", d)
		}
		return pause.CheckUnit("the timeout", d)
	}
}

// AllowOverlap lets a tick start while an earlier one is running, instead of
// being skipped.
func AllowOverlap() JobOption {
	return func(j *job) error { j.overlap = true; return nil }
}

// WithRetries tries a tick up to n more times after an error, a panic, a timeout
// or a crash. The first retry waits for backoff and each later one twice as
// long, up to an hour. Each wait is lengthened at random by up to half.
//
// Without it, a transactional job has 15 retries from a second, of which it makes those
// that come before its next tick. Any other job has none.
func WithRetries(n int, backoff time.Duration) JobOption {
	return func(j *job) error {
		j.retries = retries{Retries: work.Retries{Max: n, Backoff: backoff}, chosen: true}
		if n < 0 || backoff < 0 {
			return fmt.Errorf("%d retries after %v: neither may be negative", n, backoff)
		}
		return nil
	}
}

const maxCatchUp = 10_000

// WithCatchUp runs, in order, the latest n ticks that are overdue by less than
// within. Others are recorded as missed. The default is one tick within a quarter
// of the job's interval, and at least an hour; a within of zero keeps that window.
// n is at most 10,000.
func WithCatchUp(n int, within time.Duration) JobOption {
	return func(j *job) error {
		j.catchUp, j.window = n, within
		if n < 1 || n > maxCatchUp || within != 0 && within < time.Second {
			return fmt.Errorf("catch-up of %d ticks within %v: want 1 to %d ticks, within a second or more", n, within, maxCatchUp)
		}
		return nil
	}
}

// Transactional gives the guarantee of [Scheduler.AddTx] to a job that opens its
// own transaction and starts it with [Complete]. A run that never calls Complete fails.
func Transactional() JobOption {
	return func(j *job) error { j.transactional = true; return nil }
}
