package tasks

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/sqllock/sqllock/internal/hooks"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/work"
)

// An Option configures a [Queue].
type Option func(*config) error

type config struct {
	workers  int
	grace    time.Duration
	keepDead time.Duration
	hooks    hooks.List[Event]
	logger   *slog.Logger
}

var defaultConfig = config{workers: work.DefaultWorkers, grace: 30 * time.Second, keepDead: 30 * 24 * time.Hour}

func (c *config) log() *slog.Logger { return cmp.Or(c.logger, slog.Default()) }

// checkDuration refuses a duration that is not positive, or that lacks its unit.
func checkDuration(what string, d time.Duration) error {
	if d <= 0 {
		return fmt.Errorf("%s is %v, and must be positive", what, d)
	}
	return pause.CheckUnit(what, d)
}

// WithWorkers sets how many tasks this instance runs at once. The default is 256. Those
// of HandleTx also share, with jobs, three quarters of the pool's size less one, or 10
// connections if it has no limit.
func WithWorkers(n int) Option {
	return func(c *config) error {
		c.workers = n
		if n < 1 {
			return fmt.Errorf("%d workers could run nothing", n)
		}
		return nil
	}
}

// WithGrace sets how long running tasks may go on once the context of Run has ended,
// before their own contexts are cancelled. The default is 30 seconds.
func WithGrace(d time.Duration) Option {
	return func(c *config) error {
		c.grace = d
		if d == 0 {
			return nil
		}
		return checkDuration("the grace period", d)
	}
}

// WithDeadRetention sets how long a dead task is kept, unless it is [Ordered]. The default is 30 days.
func WithDeadRetention(d time.Duration) Option {
	return func(c *config) error { c.keepDead = d; return checkDuration("the retention of dead tasks", d) }
}

// WithLogger sets where failed runs and database errors are logged. The default is
// slog.Default.
func WithLogger(l *slog.Logger) Option {
	return func(c *config) error { c.logger = l; return nil }
}

// An Outcome is how an attempt ended.
type Outcome string

// The outcomes.
const (
	Succeeded Outcome = "succeeded"
	Failed    Outcome = "failed" // it returned an error, or panicked
	TimedOut  Outcome = "timed_out"
	Crashed   Outcome = "crashed" // it lost its process, its lease or its transaction
	Stopped   Outcome = "stopped" // the grace period ran out, and another instance takes it over
	Snoozed   Outcome = "snoozed" // it returned [Snooze]
)

// An Event describes an attempt that has ended.
type Event struct {
	Kind, Key string
	Attempt   int
	Outcome   Outcome
	// Dead means that the task has been given up.
	Dead     bool
	Duration time.Duration
	Err      error
}

// WithHook adds a function that is told of each attempt whose end this instance records.
// It is called as lock.WithHook describes, so it cannot hold up or end a task.
func WithHook(fn func(Event)) Option {
	return func(c *config) error {
		if fn == nil {
			return errors.New("WithHook needs a function")
		}
		c.hooks.Add(fn)
		return nil
	}
}

// A HandlerOption configures one kind.
type HandlerOption func(*handler) error

const defaultTimeout = time.Hour

// WithTimeout cancels each attempt's context after d. The default is an hour. The task
// counts as running until its function returns.
func WithTimeout(d time.Duration) HandlerOption {
	return func(h *handler) error { h.timeout = d; return checkDuration("the timeout", d) }
}

// WithRetries tries a task up to n more times after an error, a panic or a timeout. The
// first retry waits for backoff and each later one twice as long, up to an hour. Each wait
// is lengthened at random by up to half. The default is 15 retries from a second, which
// take about five hours.
func WithRetries(n int, backoff time.Duration) HandlerOption {
	return func(h *handler) error {
		h.retries = (work.Retries{Max: n, Backoff: backoff})
		if n < 0 || backoff < 0 {
			return fmt.Errorf("%d retries after %v: neither may be negative", n, backoff)
		}
		return pause.CheckUnit("the back-off", backoff)
	}
}

// WithClusterLimit lets at most n tasks of the kind run at once on all instances
// together. Give every instance the same limit.
func WithClusterLimit(n int) HandlerOption {
	return func(h *handler) error {
		h.limit = n
		if n < 1 {
			return fmt.Errorf("a cluster limit of %d could run nothing", n)
		}
		return nil
	}
}

// WithRate lets at most n tasks of the kind start in any period of length per, on all
// instances together, evenly spaced. Retries count too. A task that waits for its
// turn occupies no worker. Give every instance the same rate.
func WithRate(n int, per time.Duration) HandlerOption {
	return func(h *handler) error {
		if err := checkDuration("the period of the rate", per); err != nil {
			return err
		}
		if n < 1 || int64(n) > per.Microseconds() {
			return fmt.Errorf("a rate of %d in %v must be at least one, and at most a million a second", n, per)
		}
		h.rate = newRate(n, per)
		return nil
	}
}

// An EnqueueOption says when a request is to run. The database's clock decides.
type EnqueueOption func(*timing) error

type timing struct {
	after   time.Duration
	at      int64
	terms   terms
	ordered bool
}

// Ordered merges nothing. Every such request of a key runs, one at a time, and one that is
// made after another has committed runs after it. A request that is delayed, failing or dead
// holds up the later ones of its key. A dead one is kept until it is retried or discarded.
func Ordered() EnqueueOption {
	return func(t *timing) error { t.ordered = true; return nil }
}

// After delays the run by d. If the key is already waiting, the earlier time stands.
func After(d time.Duration) EnqueueOption {
	return func(t *timing) error { t.after = max(d, 0); return nil }
}

// At delays the run until t. If the key is already waiting, the earlier time stands.
func At(t time.Time) EnqueueOption {
	return func(into *timing) error {
		if t.Year() > 9999 {
			return fmt.Errorf("the time %v is past the year 9999", t)
		}
		into.at = 0
		if t.After(time.Unix(0, 0)) {
			into.at = t.UnixMicro()
		}
		return nil
	}
}

// Debounce runs the key once no request has come for the quiet time, and at the latest
// maxWait after the first.
func Debounce(quiet, maxWait time.Duration) EnqueueOption {
	return func(t *timing) error {
		t.terms.Quiet, t.terms.MaxWait = quiet.Microseconds(), maxWait.Microseconds()
		if maxWait < quiet {
			return fmt.Errorf("the longest wait of Debounce, %v, is under its quiet time of %v", maxWait, quiet)
		}
		return checkDuration("the quiet time", quiet)
	}
}

// Throttle starts the key's runs at least d apart. The first starts at once, and
// requests that come sooner than d after it merge into one trailing run.
func Throttle(d time.Duration) EnqueueOption {
	return func(t *timing) error { t.terms.Throttle = d.Microseconds(); return checkDuration("the throttle", d) }
}

// Once drops every request for the key from the start of a run that succeeds, until the
// retention has passed since its end.
func Once(retention time.Duration) EnqueueOption {
	return func(t *timing) error {
		t.terms.Once = retention.Microseconds()
		return checkDuration("the retention of Once", retention)
	}
}
