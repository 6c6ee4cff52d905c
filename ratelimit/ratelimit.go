package ratelimit

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/background"
	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/reap"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/txn"
	"github.com/sqllock/sqllock/sqldb"
)

const (
	minPeriod, maxPeriod = time.Millisecond, 10 * 366 * 24 * time.Hour
	// linger is how long after a call our connections stay open, if nothing else keeps them.
	linger = 2 * time.Second
)

// A Result is a decision of [Limiter.Allow].
type Result struct {
	Allowed bool
	// Remaining is how many more calls would be allowed at once.
	Remaining int
	// RetryAfter is how long until a refused call would be allowed. It is zero for one that is.
	RetryAfter time.Duration
}

// An Option configures a [Limiter].
type Option func(*Limiter) error

// WithNamespace keeps a limiter apart from those of its name in other namespaces.
func WithNamespace(name string) Option {
	return func(l *Limiter) error { l.namespace = name; return keys.CheckNamespace(name) }
}

// A Limiter gives each key an allowance. It is safe for concurrent use, and needs no closing.
type Limiter struct {
	store           *store.Store
	namespace, name string
	allowing        rule
	waiting         rule
	allows, waits   batch.Batcher[*claim]

	mu    sync.Mutex
	lines map[string]*line // of the keys that callers of Wait are waiting for
	idle  *time.Timer      // nil unless it keeps our connections open
}

// New returns a limiter of n calls for each key in a period of length per. Limiters with
// one name share their allowances, in any process. n is at most a million for each second.
func New(db *sqldb.DB, name string, n int, per time.Duration, opts ...Option) (*Limiter, error) {
	switch {
	case db == nil:
		return nil, errors.New("sqllock: ratelimit.New needs a database handle")
	case keys.Check(name) != nil:
		return nil, fmt.Errorf("sqllock: the name of a limiter is 1 to %d bytes, and not %d", keys.MaxKey, len(name))
	case per < minPeriod || per > maxPeriod:
		return nil, fmt.Errorf("sqllock: limiter %.100q: the period %v is not between a millisecond and ten years", name, per)
	case n < 1 || int64(n) > per.Microseconds():
		return nil, fmt.Errorf("sqllock: limiter %.100q: %d in %v must be at least one, and at most a million a second", name, n, per)
	}
	l := &Limiter{store: store.Of(db), name: name, lines: map[string]*line{}}
	for _, o := range opts {
		if err := o(l); err != nil {
			return nil, fmt.Errorf("sqllock: limiter %.100q: %w", name, err)
		}
	}
	if err := l.store.Mistake(); err != nil {
		return nil, err
	}
	l.allowing, l.waiting = rules(n, per)
	tasks := background.New()
	l.allows = batch.Batcher[*claim]{Tasks: tasks, Run: l.decider(l.allowing)}
	l.waits = batch.Batcher[*claim]{Tasks: tasks, Run: l.decider(l.waiting)}
	return l, nil
}

// Allow decides on one call. A key that has been idle is allowed a burst of n, and its
// allowance comes back evenly over the period. A refused call uses up nothing. An empty
// key gets lock.ErrInvalidKey.
//
// If the database cannot be reached, Allow returns an error, and the caller chooses what to do.
// Calls in one process share their statements.
func (l *Limiter) Allow(ctx context.Context, key string) (Result, error) {
	c, err := l.claim(ctx, &l.allows, key, 1)
	if err != nil {
		return Result{}, err
	}
	return l.allowing.result(c.debt), nil
}

// claim asks for up to n calls, and returns what the key owed before them.
func (l *Limiter) claim(ctx context.Context, through *batch.Batcher[*claim], key string, n int64) (*claim, error) {
	if err := errors.Join(keys.Check(key), ctx.Err(), txn.Aside(ctx, l.store)); err != nil {
		return nil, err
	}
	row := sha256.Sum256([]byte(keys.Within(l.namespace, keys.Within(l.name, key))))
	c := &claim{row: string(row[:]), calls: n}
	if err := through.Do(ctx, c); err != nil {
		return nil, fmt.Errorf("limiter %.100q: %w", l.name, err)
	}
	return c, nil
}

// stayConnected spares each call the setting up of a connection, in a program that has no locker open.
func (l *Limiter) stayConnected() {
	if l.store.UnderTest() {
		return
	}
	reap.Soon(l.store)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.idle != nil && l.idle.Stop() {
		l.idle.Reset(linger)
		return
	}
	leave := l.store.Use()
	l.idle = time.AfterFunc(linger, func() { leave(context.Background()) })
}
