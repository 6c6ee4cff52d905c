package idempotency

// A transaction whose host freezes or vanishes keeps its key until the server ends
// the session, and no idle limit can tell it from a slow handler. So DoTx labels its
// transaction with a deadline, one TTL away, and once it has run for a quarter of that
// it keeps a lease as its sign of life. A duplicate ends a transaction that is past its
// deadline and has no lease. A mistake here costs a rollback, never a second effect.
//
// On Postgres the label is a shared advisory lock, and on InnoDB it is part of the
// uncommitted row's owner. A transaction without one, such as DoIn's, is never ended.

import (
	"context"
	"encoding/binary"
	"errors"
	"math"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
)

var (
	openTransaction = statement("open_transaction", dialect.LockTable)
	labelledOwner   = statement("labelled_owner", dialect.DirtyReads)
)

// lookGap spaces out one waiting call's looks, since each reads the server's whole lock table.
const lookGap = 250 * time.Millisecond

// lockID is the advisory lock that a claim takes on Postgres.
func (c *call) lockID() int64 { return int64(binary.BigEndian.Uint64(c.key[:])) }

// tag is the label's first half. It is below -1, as those of package fencerow are not.
func (c *call) tag() int64 { return math.MinInt32 + int64(binary.BigEndian.Uint32(c.key[8:])>>2) }

func (c *call) lifeKey() string { return "sqllock:transaction:" + c.id() }

// showsLife reports whether the call's transaction can keep a lease, which a pool of one cannot.
func (c *call) showsLife() bool {
	return !c.foreign && c.store.Dialect().Has(dialect.Sessions) && c.store.PoolSize() != 1
}

// showLife keeps the sign of life from a quarter of the TTL on, until stop is called.
// The lease is shared, so that a dead predecessor's does not hold it up.
func (c *call) showLife() (stop func()) {
	if !c.showsLife() {
		return func() {}
	}
	alive, end := context.WithCancel(context.Background())
	timer := time.AfterFunc(c.config.ttl/4, func() {
		c.tasks.Go(func(context.Context) {
			for backoff := (pause.Backoff{Max: c.config.ttl / 8}); backoff.Wait(alive) == nil; {
				locker, err := c.openLocker()
				if err == nil {
					err = locker.Do(alive, c.lifeKey(), func(held context.Context) error { <-held.Done(); return nil },
						lock.Shared(), lock.WithTTL(c.config.ttl), lock.WithLogger(c.config.logger))
				}
				if errors.Is(err, lock.ErrClosed) {
					return
				}
			}
		})
	})
	return func() { timer.Stop(); end() }
}

// pastFrozen makes an attempt, and another if a frozen transaction was in its way.
func (c *call) pastFrozen(ctx context.Context, try attempt) (value []byte, other *row, err error) {
	value, other, err = try(ctx, c)
	if other != uncommitted || err != nil || time.Since(c.looked) < lookGap {
		return value, other, err
	}
	c.looked = time.Now()
	end := func(ctx context.Context) bool {
		ended, err := c.endFrozen(ctx)
		if err != nil && !errors.Is(err, ErrInProgress) && ctx.Err() == nil {
			c.config.log().Warn("sqllock: could not free an idempotency key from a transaction that may be frozen", "id", c.id(), "error", err)
		}
		return ended
	}
	if c.foreign { // it must not wait for a second connection
		c.later(func(ctx context.Context) { end(ctx) })
	} else if end(ctx) {
		return try(ctx, c)
	}
	return value, other, err
}

// endFrozen ends the key's open transaction if that is frozen, and returns
// ErrInProgress if it is not.
func (c *call) endFrozen(ctx context.Context) (ended bool, err error) {
	first, err := c.findTransaction(ctx)
	if err != nil || first.session == 0 {
		return false, err
	}
	if !first.overdue {
		return false, ErrInProgress
	}
	err = c.holding(ctx, c.lifeKey(), func(ctx context.Context) error {
		// A slow transaction may have ended, and given its lease up, since the first look.
		if again, err := c.findTransaction(ctx); err != nil || again != first {
			return err
		}
		err := c.store.Quick(ctx, func(conn *store.Conn) error { return conn.EndSession(ctx, first.session) })
		if err != nil && !store.Is(err, store.NoSession) {
			return err
		}
		ended = true
		c.config.log().Warn("sqllock: ended the frozen transaction of an idempotent request", "id", c.id(), "session", first.session)
		ctx, cancel := context.WithTimeout(ctx, pause.Stalled)
		defer cancel()
		for backoff := pause.Polling(); backoff.Wait(ctx) == nil; {
			if left, err := c.findTransaction(ctx); err != nil || left != first {
				break
			}
		}
		return nil
	})
	if errors.Is(err, errLockedOut) {
		return false, ErrInProgress
	}
	return ended, err
}

// A transaction is a labelled one that has claimed the key. The zero value is none.
type transaction struct {
	session int64
	overdue bool
}

func (c *call) findTransaction(ctx context.Context) (found transaction, err error) {
	d := c.store.Dialect()
	if d.Has(dialect.SingleWriter) {
		return found, nil
	}
	err = c.store.Quick(ctx, func(conn *store.Conn) error {
		found = (transaction{})
		if d.Has(dialect.LockTable) {
			return conn.Query(ctx, openTransaction, store.Into(&found.session, &found.overdue), c.lockID(), c.tag())
		}
		read := func() ([]labelledRow, error) { return c.readLabel(ctx, conn) }
		open, err := store.Uncommitted(ctx, conn, read, func(a, b labelledRow) bool { return a.owner == b.owner })
		if len(open) > 0 {
			found = open[0].transaction
		}
		return err
	})
	return found, err
}

// A labelledRow is the key's row on InnoDB, if its owner has a label.
type labelledRow struct {
	owner string
	transaction
}

func (c *call) readLabel(ctx context.Context, conn *store.Conn) ([]labelledRow, error) {
	var r labelledRow
	err := conn.Query(ctx, labelledOwner, store.Into(&r.owner, &r.session, &r.overdue), c.key[:])
	if err != nil || r.owner == "" {
		return nil, err
	}
	return []labelledRow{r}, nil
}
