package lock

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/hooks"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/tracing"
)

const (
	minTTL = time.Second
	maxTTL = 24 * time.Hour
	// forever is the wait of a call that only its context ends.
	forever = held.Forever
)

// An Option configures a call or, given to [New], all of a locker's calls.
type Option func(*config) error

type config struct {
	ttl       time.Duration
	wait      time.Duration
	maxHold   time.Duration
	namespace string
	shared    bool
	permits   int
	fair      bool
	hooks     hooks.List[Event]
	logger    *slog.Logger
	tracer    tracing.Tracer
}

var defaultConfig = config{ttl: held.DefaultTTL, wait: forever}

func (c *config) apply(opts []Option) error {
	for _, o := range opts {
		if err := o(c); err != nil {
			return fmt.Errorf("sqllock: %w", err)
		}
	}
	if c.shared && c.permits > 0 {
		return errors.New("sqllock: Shared and WithPermits cannot be combined")
	}
	return nil
}

func (c *config) log() *slog.Logger {
	if c.logger == nil {
		return slog.Default()
	}
	return c.logger
}

// WithTTL sets how long a dead holder keeps the lock: from 1 second to 24
// hours, 30 seconds by default. It does not limit the work.
func WithTTL(d time.Duration) Option {
	return func(c *config) error {
		if d < minTTL || d > maxTTL {
			return fmt.Errorf("TTL %v is not between %v and %v", d, minTTL, maxTTL)
		}
		c.ttl = d
		return nil
	}
}

// WithWait gives up with [ErrBusy] once the key has been busy for d. With zero
// or less, the call tries once. By default only the context ends a wait.
func WithWait(d time.Duration) Option {
	return func(c *config) error { c.wait = max(d, 0); return pause.CheckUnit("the wait", d) }
}

func withoutWait(opts []Option) []Option { return append(slices.Clip(opts), WithWait(0)) }

// WithMaxHold cancels the work with [ErrLost] after d and stops renewing, so
// that work which hangs frees the key within one more TTL. Zero is no limit.
func WithMaxHold(d time.Duration) Option {
	return func(c *config) error {
		if d < 0 {
			return fmt.Errorf("maximum hold %v is negative", d)
		}
		c.maxHold = d
		return pause.CheckUnit("the maximum hold", d)
	}
}

// WithNamespace keeps keys apart from the same keys in any other namespace.
// A namespace is up to 128 bytes.
func WithNamespace(name string) Option {
	return func(c *config) error {
		c.namespace = name
		return keys.CheckNamespace(name)
	}
}

// Shared takes the key as a reader: alongside other readers, and never with an
// exclusive holder. Readers that come while a writer waits go after it. A reader
// that asks for its own key exclusively gets [ErrUnsupported].
func Shared() Option {
	return func(c *config) error { c.shared = true; return nil }
}

// MaxPermits is the largest n that [WithPermits] accepts.
const MaxPermits = 1000

// WithPermits takes one of n permits for the key. Callers that disagree on n never
// exceed the largest, and a plain lock on the key counts as n = 1.
func WithPermits(n int) Option {
	return func(c *config) error {
		if n < 1 || n > MaxPermits {
			return fmt.Errorf("%d permits is not between 1 and %d", n, MaxPermits)
		}
		c.permits = n
		return nil
	}
}

// Fair grants the key in order of arrival, across processes, among the callers
// that ask for it. It costs two more writes.
func Fair() Option {
	return func(c *config) error { c.fair = true; return nil }
}

// WithHook adds a function that is told of every [Event]. It is
// called on another goroutine, with one event at a time and in order. If it blocks,
// later ones are queued and in the end dropped. A panic in it is logged.
//
// A call waits up to 50 ms for its hooks before it returns, unless they have been
// slow, and Close waits up to 2 seconds. A function given to several calls must be
// safe for concurrent use.
func WithHook(fn func(Event)) Option {
	return func(c *config) error {
		if fn == nil {
			return errors.New("WithHook needs a function")
		}
		c.hooks.Add(fn)
		return nil
	}
}

// WithLogger sets where failed renewals, failed releases and losses are
// logged. The default is slog.Default.
func WithLogger(l *slog.Logger) Option {
	return func(c *config) error { c.logger = l; return nil }
}
