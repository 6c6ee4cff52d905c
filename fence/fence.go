package fence

import (
	"context"
	"database/sql"

	"github.com/sqllock/sqllock/internal/fencerow"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/txn"
	"github.com/sqllock/sqllock/sqldb"
)

// ErrStaleSnapshot means that the transaction read before it had the lock, and
// cannot see what the previous holder has committed since. Roll back, and run the
// transaction again. It comes from [Guard] and from package txlock.
var ErrStaleSnapshot = fencerow.ErrStaleSnapshot

// Guard protects tx, a transaction on db, with the leases in ctx. If it returns
// nil, tx sees the commit of every earlier guarded transaction on their keys, and
// ends before the guard of any later holder returns. Call it before the reads
// that the lock is to protect. If it returns an error, roll back: lock.ErrLost
// means that a lease is gone.
//
// It covers every lease in ctx, from any driver. Guarded transactions on an
// exclusive key run one at a time, and those of readers run together. A permit
// excludes nobody: it is refused as the innermost lease, and only checked as an outer one.
//
// If a former holder's transaction keeps Guard waiting for one TTL, Guard ends
// that database session or, lacking the right, returns an error that names it.
// SQLite has no sessions to end. It waits for a txlock for as long as that lasts.
//
// After [ErrStaleSnapshot], or a deadlock or serialization failure, which is
// returned wrapped, the transaction can be run again under the same lease.
func Guard(ctx context.Context, db *sqldb.DB, tx sqldb.Tx) error {
	keys, err := fencerow.KeysOf(ctx)
	if err != nil {
		return err
	}
	return txn.LockIn(ctx, store.Of(db), tx, keys, false)
}

// An Option configures [Do].
type Option func(*config)

type config = txn.Options

// WithIsolation sets the level of the transaction that Do begins. The default is
// the database's own.
func WithIsolation(level sql.IsolationLevel) Option { return func(c *config) { c.Isolation = level } }

// Do begins a transaction, guards it with the leases in ctx, calls fn and commits.
// An error or a panic rolls back. fn may be called again, after a deadlock, a
// serialization failure, a stale snapshot or a long wait for another key, so it should
// do nothing outside the transaction.
//
// If ctx is already inside a transaction that sqllock began on db, Do guards that
// one and runs fn once, in a savepoint of it. It returns an error if that transaction
// has been rolled back.
func Do(ctx context.Context, db *sqldb.DB, fn func(context.Context, *sql.Tx) error, opts ...Option) error {
	keys, err := fencerow.KeysOf(ctx)
	if err != nil {
		return err
	}
	return txn.Guarded(ctx, store.Of(db), keys, fn, opts)
}
