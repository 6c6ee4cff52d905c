package txn

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/reap"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

// A scope is the transaction itself, a call to Do that has joined it, or the outside of it.
type scope struct {
	tx      *Tx
	outside bool
	depth   int
	// turn is full while a call has joined at this depth. Savepoints nest, so two
	// cannot be open side by side.
	turn chan struct{}
}

// Transaction implements held.Scope.
func (s *scope) Transaction() (held.Transaction, bool) { return s.tx, s.outside }

func (s *scope) attach(ctx context.Context) context.Context {
	return context.WithValue(ctx, held.ScopeKey{}, s)
}

func scopeOf(ctx context.Context) *scope {
	s, _ := held.Value[*scope](ctx, held.ScopeKey{})
	return s
}

// joinedBy returns the scope that a call on the pool of s joins, or nil.
func joinedBy(ctx context.Context, s *store.Store) *scope {
	if around := scopeOf(ctx); around != nil && !around.outside && around.tx.Store().SamePool(s) {
		return around
	}
	return nil
}

// From returns the innermost transaction around ctx that is of the given kind, or of
// any if that is empty.
func From(ctx context.Context, kind Kind) (*sql.Tx, bool) {
	around := scopeOf(ctx)
	if around == nil || around.outside {
		return nil, false
	}
	for t := around.tx; t != nil; t = t.series.outer {
		if kind == "" || t.series.Kind == kind {
			return t.SQL(), true
		}
	}
	return nil, false
}

// Inside reports whether a transaction of ours on the pool of s is open around ctx.
func Inside(ctx context.Context, s *store.Store) bool {
	around := scopeOf(ctx)
	return around != nil && around.tx.Store().SamePool(s) && around.tx.Open()
}

// Outside is sqllock.Outside.
func Outside(ctx context.Context) context.Context {
	around := scopeOf(ctx)
	if around == nil {
		return ctx
	}
	if err := around.tx.pin(); err != nil {
		ended, cancel := context.WithCancelCause(ctx)
		cancel(err)
		return ended
	}
	return (&scope{tx: around.tx, outside: true}).attach(ctx)
}

// Aside comes before work that commits by itself. Its effect stays, so the transaction
// around ctx, if there is one, must no longer start again merely to wait.
func Aside(ctx context.Context, s *store.Store) error {
	around := scopeOf(ctx)
	if around == nil {
		return nil
	}
	if s.Dialect().Has(dialect.SingleWriter) && Inside(ctx, s) {
		return fmt.Errorf("%w: SQLite has one writer, and that is the transaction which this call is inside; make the call after it, or use DoIn for an idempotent request", driver.ErrUnsupported)
	}
	return around.tx.pin()
}

// pin refuses if the run has already lost, as the next one would repeat the effect.
func (t *Tx) pin() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lost != nil && !t.pinned {
		return context.Cause(t.rolledBack)
	}
	if t.state <= committing { // a commit can lose a race too
		t.pinned = true
	}
	return nil
}

// Join runs statements in the transaction of ours that ctx is inside. If it reports
// false, there is none on the pool of s, and the caller is to commit them by itself.
func Join(ctx context.Context, s *store.Store, statements func(*sql.Tx) error) (joined bool, err error) {
	if around := joinedBy(ctx, s); around != nil {
		err := around.tx.exec(ctx, func() error { return statements(around.tx.sql) })
		if !errors.Is(err, errCommitted) {
			return true, err
		}
	}
	err = Aside(ctx, s)
	return err != nil, err
}

// Do is Run, but inside a transaction of ours it joins that one.
func (c Call) Do(ctx context.Context) error {
	if around := joinedBy(ctx, c.Store); around != nil {
		if err := c.join(ctx, around); !errors.Is(err, errCommitted) {
			return err
		}
	}
	err := c.Run(ctx)
	if err == nil && scopeOf(ctx) == nil {
		reap.AfterFirst(ctx, c.Store)
	}
	return err
}

func (c Call) join(ctx context.Context, around *scope) error {
	t := around.tx
	if err := t.requireOpen(ctx); err != nil {
		return err
	}
	if c.Isolation != sql.LevelDefault && c.Isolation != t.series.Isolation {
		return fmt.Errorf("%w: the call asks for %v isolation, but joins a transaction that was not begun with it", driver.ErrUnsupported, c.Isolation)
	}
	select {
	case around.turn <- struct{}{}:
		defer func() { <-around.turn }()
	case <-t.rolledBack.Done():
		return context.Cause(t.rolledBack)
	case <-ctx.Done():
		return ctx.Err()
	}
	// The lock comes first, so that it outlasts a rollback to the savepoint.
	t.Want(c.Leases)
	t.wantRows(c.Store, c.Keys)
	if err := c.waiting(ctx, func(ctx context.Context) error { return c.lockJoined(ctx, t) }); err != nil {
		return err
	}
	inner := &scope{tx: t, depth: around.depth + 1, turn: make(chan struct{}, 1)}
	return inner.inSavepoint(ctx, c.Func)
}

func (c Call) lockJoined(ctx context.Context, t *Tx) error {
	keys := slices.Clone(c.Keys)
	for _, lease := range c.Leases {
		err := t.Await(ctx, lease.Name, 0, func(ctx context.Context, limit time.Duration) error {
			key, err := lease.Take(ctx, limit)
			if err == nil && key.Leased() {
				keys = append(keys, key)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if len(keys) == 0 {
		return nil
	}
	return t.lock(ctx, c.Store, keys, time.Time{})
}

// AtEnd has fn called when tx has ended, with the cause of a rollback. It reports false
// unless tx is an open transaction of ours around ctx.
func AtEnd(ctx context.Context, tx *sql.Tx, fn func(failure error)) bool {
	around := scopeOf(ctx)
	if around == nil || tx == nil {
		return false
	}
	for t := around.tx; t != nil; t = t.series.outer {
		if t.SQL() == tx {
			return t.Enlist(atEnd(func() { fn(context.Cause(t.rolledBack)) }))
		}
	}
	return false
}

// atEnd is a keeper of nothing.
type atEnd func()

func (atEnd) Grants() []driver.Grant { return nil }
func (atEnd) Begun(context.Context)  {}
func (atEnd) Ending() error          { return nil }
func (fn atEnd) Ended(bool)          { fn() }
