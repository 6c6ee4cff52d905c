package transactions

import (
	"context"
	"database/sql"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
	"github.com/sqllock/sqllock/strategies/uniquekey"
	"github.com/sqllock/sqllock/txlock"
)

// deferredApp is an app on SQLite whose transactions take the write lock only when they write.
func deferredApp(t *testing.T, tg target.Target) app {
	pool, err := sql.Open("sqlite", "file:"+strings.TrimPrefix(tg.URL(), "sqlite:")+"?_pragma=busy_timeout(100)")
	require.NoError(t, err)
	t.Cleanup(func() { pool.Close() })
	db := sqlitedb.New(pool, sqldb.WithoutReaper())
	return newAppOn(t, tg.Kind, target.Client{Database: dburl.Database{DB: pool, Handle: db}, Driver: uniquekey.New(db)})
}

// snapshotApp is an app whose transactions can read before they lock. Only its tests reap.
func snapshotApp(t *testing.T, tg target.Target) app {
	a := withTables(t, tg, sqldb.WithoutReaper())
	if tg.Kind == target.SQLite {
		return deferredApp(t, tg)
	}
	return a
}

// snapshot returns an open transaction whose snapshot is fixed.
func (a app) snapshot(t *testing.T) *sql.Tx {
	t.Helper()
	level := sql.LevelRepeatableRead
	if a.kind == target.SQLite {
		level = sql.LevelDefault
	}
	tx := a.begin(t, level)
	require.NoError(t, read(await.Bounded(t), tx))
	return tx
}

// A lockCall takes any lease that it needs, and returns the call that locks key in a transaction.
type lockCall func(t *testing.T, a app, key string) func(*sql.Tx) error

func guardWith(opts ...lock.Option) lockCall {
	return func(t *testing.T, a app, key string) func(*sql.Tx) error {
		lease := a.acquire(t, key, opts...)
		return func(tx *sql.Tx) error { return fence.Guard(lease.Context(), a.Handle, tx) }
	}
}

var lockCalls = map[string]lockCall{
	"Guard":        guardWith(),
	"shared Guard": guardWith(lock.Shared()),
	"Lock": func(t *testing.T, a app, key string) func(*sql.Tx) error {
		return func(tx *sql.Tx) error { return txlock.Lock(await.Bounded(t), a.Handle, tx, key) }
	},
	"TryLock": func(t *testing.T, a app, key string) func(*sql.Tx) error {
		return func(tx *sql.Tx) error { return txlock.TryLock(await.Bounded(t), a.Handle, tx, key) }
	},
	"LockAll": func(t *testing.T, a app, key string) func(*sql.Tx) error {
		return func(tx *sql.Tx) error { return txlock.LockAll(await.Bounded(t), a.Handle, tx, []string{"a", key, "z"}) }
	},
}

// eachLockCall runs fn for every call, on a key without a fence row and on a key with one.
func eachLockCall(t *testing.T, a app, fn func(t *testing.T, call lockCall, key string)) {
	for name, call := range lockCalls {
		for _, age := range []string{"new key", "old key"} {
			t.Run(name+"/"+age, func(t *testing.T) {
				key := "k/" + name + "/" + age
				if age == "old key" {
					require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, key, target.NothingIn))
				}
				fn(t, call, key)
			})
		}
	}
}

func TestSnapshotThatMissesACommitIsStale(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a := snapshotApp(t, tg)
		eachLockCall(t, a, func(t *testing.T, call lockCall, key string) {
			tx := a.snapshot(t)
			require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, key, debit))
			take := call(t, a, key)
			err := take(tx)
			require.ErrorIs(t, err, fence.ErrStaleSnapshot)
			require.NotErrorIs(t, err, lock.ErrBusy)
			require.NotErrorIs(t, err, lock.ErrLost)
			require.NoError(t, tx.Rollback())
			require.NoError(t, take(a.snapshot(t)), "the next transaction sees the commit")
		})
	})
}

func TestSnapshotThatMissesAGuardedCommitIsStale(t *testing.T) {
	target.Each(t, target.Pairs(withSessions...), func(t *testing.T, tg target.Target) {
		a := snapshotApp(t, tg)
		eachLockCall(t, a, func(t *testing.T, call lockCall, key string) {
			tx := a.snapshot(t)
			require.NoError(t, a.locker.Do(await.Bounded(t), key, func(ctx context.Context) error { return fence.Do(ctx, a.Handle, debit) }))
			require.ErrorIs(t, call(t, a, key)(tx), fence.ErrStaleSnapshot)
		})
	})
}

func TestSnapshotThatMissesNothingIsNotStale(t *testing.T) {
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		a := snapshotApp(t, tg)
		eachLockCall(t, a, func(t *testing.T, call lockCall, key string) {
			var take func(*sql.Tx) error
			var tx *sql.Tx
			if tg.Kind == target.SQLite { // There any write after the snapshot is missed, even a lease's.
				take, tx = call(t, a, key), a.snapshot(t)
			} else {
				tx = a.snapshot(t)
				require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, "unrelated", target.NothingIn))
				rolledBack := a.locked(t, key)
				require.NoError(t, rolledBack.Rollback())
				take = call(t, a, key)
			}
			if tg.Kind.IsPostgres() && key == "k/shared Guard/new key" {
				// A reader commits the missing row on another connection, so that readers
				// run together. Postgres cannot lock a row that is newer than the snapshot.
				require.ErrorIs(t, take(tx), fence.ErrStaleSnapshot)
				require.NoError(t, tx.Rollback())
				tx = a.snapshot(t)
			}
			require.NoError(t, take(tx))
			require.NoError(t, take(tx), "nor does it miss its own write")
			require.NoError(t, tx.Commit())
		})
	})
}

func TestReaderDoesNotMakeAnotherReaderStale(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		a := snapshotApp(t, tg)
		require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, "old", target.NothingIn))
		keys := []string{"old"}
		if !tg.Kind.IsPostgres() { // There the first reader's row is newer than the snapshot.
			keys = append(keys, "new")
		}
		for _, key := range keys {
			tx := a.snapshot(t)
			require.NoError(t, fence.Do(a.acquire(t, key, lock.Shared()).Context(), a.Handle, read))
			require.NoError(t, fence.Guard(a.acquire(t, key, lock.Shared()).Context(), a.Handle, tx), key)
			require.NoError(t, tx.Commit())
		}
	})
}

func TestReadCommittedIsNeverStale(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		a := snapshotApp(t, tg)
		eachLockCall(t, a, func(t *testing.T, call lockCall, key string) {
			tx := a.begin(t, sql.LevelReadCommitted)
			require.NoError(t, read(await.Bounded(t), tx))
			require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, key, debit))
			require.NoError(t, call(t, a, key)(tx))
		})
	})
}

func TestReapingDoesNotHideAStaleSnapshot(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		a := snapshotApp(t, tg)
		eachLockCall(t, a, func(t *testing.T, call lockCall, key string) {
			// On InnoDB a snapshot tells its age by this counter, and only an old one can miss a reaped row.
			a.MustExec(t, "UPDATE sqllock_counters SET value = 0 WHERE name = 'fences_marked'")
			tx := a.snapshot(t)
			require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, key, debit))
			a.MustExec(t, "UPDATE sqllock_fences SET expire_time = 1 WHERE lock_key = ?", []byte(key))
			_, err := reaper.Once(await.Bounded(t), a.Handle)
			require.NoError(t, err)
			if !tg.Kind.IsPostgres() { // There the row stays while a snapshot could miss it.
				require.Zero(t, a.Int(t, "SELECT count(*) FROM sqllock_fences WHERE lock_key = ?", []byte(key)))
			}
			take := call(t, a, key)
			require.ErrorIs(t, take(tx), fence.ErrStaleSnapshot)
			require.NoError(t, tx.Rollback())
			require.NoError(t, take(a.snapshot(t)), "a snapshot from after the reaping is good")
		})
	})
}

// On InnoDB the reaper marks a row in one pass, and deletes it a minute later.
func TestSnapshotIsStaleAtEachStageOfReaping(t *testing.T) {
	target.Each(t, target.Databases(innoDB...), func(t *testing.T, tg target.Target) {
		a, ctx := snapshotApp(t, tg), await.Bounded(t)
		snapshots := []*sql.Tx{a.snapshot(t), a.snapshot(t)}
		require.NoError(t, txlock.Do(ctx, a.Handle, key, debit))
		a.MustExec(t, "UPDATE sqllock_fences SET expire_time = expire_time - 61000000")
		current := a.snapshot(t)
		for pass, tx := range snapshots {
			a.MustExec(t, "UPDATE sqllock_fences SET owner = 'reap at 1' WHERE owner LIKE 'reap at %'")
			deleted, err := reaper.Once(ctx, a.Handle)
			require.NoError(t, err)
			require.EqualValues(t, 2*pass, deleted["sqllock_fences"], "the key's row and its entry row")
			require.ErrorIs(t, txlock.Lock(ctx, a.Handle, tx, key), fence.ErrStaleSnapshot)
			require.NoError(t, tx.Rollback())
			if pass == 0 {
				require.NoError(t, txlock.Lock(ctx, a.Handle, current, key), "a mark is not a holder's commit")
				require.NoError(t, current.Rollback())
			}
		}

		// A young snapshot is good for a new key, whatever has been reaped since.
		tx := a.snapshot(t)
		require.NoError(t, txlock.Do(ctx, a.Handle, "unrelated", target.NothingIn))
		a.MustExec(t, "UPDATE sqllock_fences SET expire_time = 1")
		deleted, err := reaper.Once(ctx, a.Handle)
		require.NoError(t, err)
		require.EqualValues(t, 2, deleted["sqllock_fences"])
		require.NoError(t, txlock.Lock(ctx, a.Handle, tx, "new"))
	})
}

// Under SERIALIZABLE, InnoDB locks every row that a transaction reads, a lease's included.
func TestSerializableGuardLetsTheLeaseBeRenewedAndReleased(t *testing.T) {
	target.Each(t, target.Pairs(innoDB...), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		leases := []*lock.Lease{a.acquire(t, "written", lock.WithTTL(3*time.Second)), a.acquire(t, "read", lock.WithTTL(3*time.Second), lock.Shared())}
		tx := a.begin(t, sql.LevelSerializable)
		for _, lease := range leases {
			require.NoError(t, fence.Guard(lease.Context(), a.Handle, tx))
		}
		guarded := time.Now()
		for _, lease := range leases {
			await.Until(t, "the lease is renewed", func() bool {
				require.NoError(t, context.Cause(lease.Context()))
				return lease.Expiry().After(guarded.Add(3 * time.Second))
			})
			require.NoError(t, lease.Release(await.Bounded(t)))
		}
		require.NoError(t, newApp(t, tg).locker.DoAll(await.Bounded(t), []string{"written", "read"}, target.Nothing))
		require.NoError(t, tx.Commit())
	})
}
