package leases

import (
	"context"
	"fmt"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

var (
	heldIn        = statement("held_in")
	takeWriteLock = statement("take_write_lock", dialect.SingleWriter)
)

// StoredIn reports whether the lease's row is in the database of s.
func (l *Grant) StoredIn(s *store.Store) bool { return s.SamePool(l.table.store) }

// HeldIn reports whether a caller's transaction sees the lease as held. One with
// an old snapshot may not, although it is.
func (l *Grant) HeldIn(ctx context.Context, tx store.Querier) (held bool, err error) {
	err = tx.Query(ctx, heldIn, store.Into(&held), []byte(l.key), l.owner, l.table.store.KnownPooled())
	return held, err
}

// TakeIn grants a free key to a SQLite transaction. It writes no row: while the
// transaction has the write lock, nobody else can take any key.
func TakeIn(ctx context.Context, tx store.Tx, key string, shared bool) (driver.Grant, error) {
	q := tx.Store().In(tx.SQL())
	if _, err := q.Exec(ctx, takeWriteLock); err != nil {
		return nil, err
	}
	rows, err := readRows(ctx, q, inspect, stmt.Bytes{key})
	row := rows[key]
	busy := row.Live() && !row.Shared() && !row.reserved()
	if err == nil && row.Shared() && !shared {
		busy, err = hasReaders(ctx, q, key)
	}
	switch {
	case err != nil:
		return nil, err
	case busy:
		return nil, driver.ErrBusy
	}
	return writeLock{tx}, nil
}

// Under grants a key to the transaction that has a txlock on it.
func (t *Table) Under(tx store.Tx) driver.Grant { return underTxlock{writeLock{tx}, t} }

type underTxlock struct {
	writeLock
	table *Table
}

// Token draws outside the transaction, which would keep the counter locked.
func (u underTxlock) Token(ctx context.Context) (int64, error) { return u.table.DrawToken(ctx) }

// A writeLock is a grant that lasts as long as its transaction.
type writeLock struct{ tx store.Tx }

func (w writeLock) Check(context.Context) error {
	if !w.tx.Open() {
		return fmt.Errorf("%w: its transaction has ended", driver.ErrLost)
	}
	return nil
}

func (w writeLock) Renew(ctx context.Context) error { return w.Check(ctx) }
func (w writeLock) Release(context.Context) error   { return nil }

// Token lets the clock, which tokens keep up with, pass the one that it draws. A
// rollback undoes the draw, and the next must still be higher.
func (w writeLock) Token(ctx context.Context) (int64, error) {
	token, err := AdvanceTokens(ctx, w.tx.Store().In(w.tx.SQL()), w.tx.Store().Dialect(), 1)
	if err != nil {
		return 0, err
	}
	return token, pause.For(ctx, 2*time.Millisecond)
}
