package idempotency

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/hooks"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/pause"
)

// An Option configures a call, a middleware or, given to [New], all of a guard's.
type Option func(*config) error

type config struct {
	httpConfig
	ofGuard      bool // New has applied its options
	namespace    string
	recovery     Recovery
	retention    time.Duration
	ttl          time.Duration
	wait         time.Duration
	retryUnknown bool
	isolation    sql.IsolationLevel
	hooks        hooks.List[Event]
	logger       *slog.Logger
}

var defaultConfig = config{retention: 7 * 24 * time.Hour, ttl: held.DefaultTTL, httpConfig: defaultHTTP}

func (c config) with(opts []Option) (config, error) {
	for _, o := range opts {
		if err := o(&c); err != nil {
			return c, fmt.Errorf("sqllock: %w", err)
		}
	}
	return c, nil
}

func (c *config) log() *slog.Logger { return cmp.Or(c.logger, slog.Default()) }

// WithRetention sets how long a key with a result is remembered. The default is 7 days,
// which outlasts the redeliveries of common webhooks. A key whose outcome is unknown is
// kept for 30 days if that is longer, and one whose work is running does not expire.
func WithRetention(d time.Duration) Option {
	return func(c *config) error {
		c.retention = d
		if d < time.Millisecond {
			return fmt.Errorf("retention %v is under a millisecond", d)
		}
		return nil
	}
}

// WithTTL sets how long the key of a Do or DoTx whose process has died still
// counts as in progress: from 1 second to 24 hours, 30 seconds by default.
func WithTTL(d time.Duration) Option {
	return func(c *config) error {
		c.ttl = d
		if d < time.Second || d > 24*time.Hour {
			return fmt.Errorf("TTL %v is not between 1s and 24h", d)
		}
		return nil
	}
}

// WithWait has a duplicate wait up to d for the result before it gets [ErrInProgress].
func WithWait(d time.Duration) Option {
	return func(c *config) error { c.wait = d; return pause.CheckUnit("the wait", d) }
}

// RetryUnknown runs a request again where it would get [ErrUnknownOutcome]. It
// suits effects that are themselves idempotent, and may repeat any other.
func RetryUnknown() Option {
	return func(c *config) error { c.retryUnknown = true; return nil }
}

// WithIsolation sets the level of the transactions that DoTx and TxMiddleware
// begin. The default is the database's own.
func WithIsolation(level sql.IsolationLevel) Option {
	return func(c *config) error { c.isolation = level; return nil }
}

// WithLogger sets where failures that no caller sees are logged. The default is
// slog.Default.
func WithLogger(l *slog.Logger) Option {
	return func(c *config) error { c.logger = l; return nil }
}

// WithNamespace keeps a guard's requests apart from those of other applications on
// the database. A namespace is up to 128 bytes, and is given to [New] only.
func WithNamespace(name string) Option {
	return func(c *config) error {
		if c.ofGuard {
			return errors.New("a namespace is the whole guard's: give WithNamespace to New")
		}
		c.namespace = name
		return keys.CheckNamespace(name)
	}
}
