package txlock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/sqllock/sqllock/internal/fencerow"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/spans"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/txn"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/tracing"
)

// An Option configures a call.
type Option func(*config)

type config struct {
	namespace string
	isolation sql.IsolationLevel
}

// WithNamespace keeps keys apart from the same keys in any other namespace, as
// lock.WithNamespace does. A namespace is up to 128 bytes. On the handle of a
// sqllock.Client, the default is that client's.
func WithNamespace(name string) Option { return func(c *config) { c.namespace = name } }

// WithIsolation sets the level of the transaction that [Do] begins. The default is
// the database's own.
func WithIsolation(level sql.IsolationLevel) Option { return func(c *config) { c.isolation = level } }

// Do begins a transaction, waits for key, calls fn and commits. An error or a
// panic rolls back. fn may be called again, after a deadlock, a serialization failure,
// a stale snapshot or a long wait for another key, so it should do nothing outside the
// transaction.
//
// If ctx is already inside a transaction that sqllock began on db, Do locks the
// key in that one until it ends, and runs fn once, in a savepoint of it. It
// returns an error if that transaction has been rolled back.
func Do(ctx context.Context, db *sqldb.DB, key string, fn func(context.Context, *sql.Tx) error, opts ...Option) error {
	c, rows, err := prepare(db, []string{key}, opts)
	if err != nil {
		return err
	}
	s := store.Of(db)
	waiting := func(ctx context.Context, wait func(context.Context) error) error {
		return c.traced(ctx, s, tracing.LockWait, []string{key}, func(ctx context.Context) error { return explain(wait(ctx), key) })
	}
	watch := newWatch(s, c.namespace, []string{key})
	call := txn.Call{Store: s, Kind: txn.TxLock, Isolation: c.isolation, Keys: rows, Leases: s.LeasesFor(rows[0].Name), Waiting: waiting, Func: watch.around(fn)}
	err = c.traced(ctx, s, tracing.TxLock, []string{key}, call.Do)
	watch.returned(err)
	return err
}

func (c config) traced(ctx context.Context, s *store.Store, kind tracing.Kind, given []string, fn func(context.Context) error) error {
	return spans.Around(ctx, s.Tracer(), tracing.Span{Kind: kind, Namespace: c.namespace, Keys: given}, fn)
}

// Lock waits for key, and holds it until tx, a transaction on db, ends. Call it
// before the reads that the lock is to protect. If it returns an error, roll back.
//
// If tx has a snapshot that misses the previous holder's commit, Lock returns
// fence.ErrStaleSnapshot. After that, or a deadlock, which is returned wrapped,
// run the transaction again. Rolling back to a savepoint from before the call
// gives the lock up.
//
// The holder of a lease may need what tx has. So a wait for one returns [lock.ErrBusy]
// once the pool has been full for a second, and at once on SQLite. No database sees the
// holder wait for a row that tx has written, so call Lock before any write. Under the
// caller's own lease on key, leases are kept out only for as long as that one lasts.
func Lock(ctx context.Context, db *sqldb.DB, tx sqldb.Tx, key string, opts ...Option) error {
	return lockIn(ctx, db, tx, []string{key}, false, opts)
}

// TryLock is Lock, but returns [lock.ErrBusy] instead of waiting, and tx is then
// still usable. That takes 50 ms on Postgres, a second on MySQL and MariaDB, and
// the connection's busy_timeout on SQLite, where any writer makes every key busy.
func TryLock(ctx context.Context, db *sqldb.DB, tx sqldb.Tx, key string, opts ...Option) error {
	return lockIn(ctx, db, tx, []string{key}, true, opts)
}

// LockAll is Lock for up to [lock.MaxKeys] keys. They may come in any order and
// with duplicates, and two calls never wait for each other in a circle. With one key in
// hand, it waits 30 seconds for any one lease on another, whose holder may want the first.
func LockAll(ctx context.Context, db *sqldb.DB, tx sqldb.Tx, keys []string, opts ...Option) error {
	return lockIn(ctx, db, tx, keys, false, opts)
}

func lockIn(ctx context.Context, db *sqldb.DB, tx sqldb.Tx, given []string, try bool, opts []Option) error {
	c, rows, err := prepare(db, given, opts)
	if err != nil {
		return err
	}
	if tx == nil {
		return errors.New("sqllock: txlock needs a transaction")
	}
	s := store.Of(db)
	watch := newWatch(s, c.namespace, slices.Clone(given))
	err = c.traced(ctx, s, tracing.LockWait, given, func(ctx context.Context) error {
		return explain(txn.LockIn(ctx, s, tx, rows, try), given...)
	})
	if err == nil {
		watch.acquired(ctx, store.Unwrapped(tx))
	}
	watch.returned(err)
	return err
}

func prepare(db *sqldb.DB, given []string, opts []Option) (c config, rows []held.Key, err error) {
	if err := store.Of(db).Mistake(); err != nil {
		return c, nil, err
	}
	c.namespace = store.Of(db).Options().Namespace
	for _, o := range opts {
		o(&c)
	}
	if err := keys.CheckNamespace(c.namespace); err != nil {
		return c, nil, fmt.Errorf("sqllock: %w", err)
	}
	names, err := keys.EncodeAll(c.namespace, given)
	for _, name := range names {
		rows = append(rows, held.Key{Name: name})
	}
	return c, rows, err
}

// explain names the key of a wait that ended, by a try or by the session's own limit.
func explain(err error, given ...string) error {
	switch {
	case errors.Is(err, fencerow.ErrCircle): // it names both keys
	case errors.Is(err, lock.ErrBusy):
		return fmt.Errorf("%w: %s", err, keys.Describe(given))
	case store.Is(err, store.LockTimeout):
		return fmt.Errorf("%w: %s: %w", lock.ErrBusy, keys.Describe(given), err)
	}
	return err
}
