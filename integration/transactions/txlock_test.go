package transactions

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/txlock"
)

func TestTxlockLosesNoDebit(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		const callers, rounds = 6, 5
		observer := withTables(t, tg)
		apps := []app{observer, newApp(t, tg)}
		apps[1].SetMaxOpenConns(1)
		ctx := await.Bounded(t)
		require.NoError(t, errors.Join(await.Together(callers, func(i int) (err error) {
			for range rounds {
				err = errors.Join(err, txlock.Do(ctx, apps[i%2].Handle, key, debit))
			}
			return err
		})()...))
		observer.requireDebits(t, callers*rounds)
	})
}

func TestEveryTxlockCallWorksOnAPoolOfOne(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		// The handle is new, and through PgBouncer it has pgx's default of prepared statements.
		a := newAppOn(t, tg.Kind, tg.Connect(t))
		a.SetMaxOpenConns(1)
		ctx := await.Bounded(t)
		tx := a.begin(t, sql.LevelDefault)
		require.NoError(t, txlock.Lock(ctx, a.Handle, tx, "a"))
		require.NoError(t, txlock.TryLock(ctx, a.Handle, tx, "b"))
		require.NoError(t, txlock.LockAll(ctx, a.Handle, tx, []string{"c", "a", "c"}))
		require.NoError(t, txlock.TryLock(ctx, a.Handle, tx, "a"), "a transaction is not in its own way")
		require.NoError(t, tx.Commit())
		require.NoError(t, txlock.Do(ctx, a.Handle, "a", target.NothingIn))
	})
}

func TestTxlockLastsUntilTheTransactionEnds(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		// The first rollback also removes the fence row that the waiter is blocked on.
		for _, step := range []struct {
			end    func(*sql.Tx) error
			debits int
		}{{(*sql.Tx).Rollback, 1}, {(*sql.Tx).Commit, 3}, {(*sql.Tx).Rollback, 4}} {
			ctx, tx := await.Bounded(t), a.locked(t, key)
			require.NoError(t, debit(ctx, tx))
			next := await.Go(func() error { return txlock.Do(ctx, a.Handle, key, debit) })
			a.awaitBlocked(t)
			require.NoError(t, step.end(tx))
			require.NoError(t, await.Value(t, next))
			a.requireDebits(t, step.debits)
		}
	})
}

func TestFailedTryLeavesTheTransactionAsItWas(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		a, trier := withTables(t, tg), newApp(t, tg)
		trier.SetMaxOpenConns(1)
		set, show := "SET SESSION innodb_lock_wait_timeout = 17", "SELECT @@innodb_lock_wait_timeout"
		if tg.Kind.IsPostgres() {
			set, show = "SET LOCAL lock_timeout = '17s'", "SELECT extract(epoch FROM current_setting('lock_timeout')::interval)::int"
		}
		for _, row := range []string{"new", "old"} {
			ctx, holder := await.Bounded(t), a.locked(t, key)
			tx := trier.begin(t, sql.LevelDefault)
			_, err := tx.ExecContext(ctx, set)
			require.NoError(t, err)
			requireSetting := func() {
				t.Helper()
				var seconds int
				require.NoError(t, tx.QueryRowContext(ctx, show).Scan(&seconds))
				require.Equal(t, 17, seconds, "with a fence row that is %s", row)
			}
			require.NoError(t, note(ctx, tx, "before"))
			require.ErrorIs(t, txlock.TryLock(ctx, trier.Handle, tx, key), lock.ErrBusy)
			requireSetting()
			require.NoError(t, txlock.TryLock(ctx, trier.Handle, tx, "free"))
			requireSetting()
			require.NoError(t, note(ctx, tx, "after"))
			require.NoError(t, tx.Commit())
			require.NoError(t, holder.Commit())
			a.requireNotes(t, "before", "after")
		}
	})
}

func TestFailedTryOnSQLite(t *testing.T) {
	target.Each(t, target.Databases(target.SQLite), func(t *testing.T, tg target.Target) {
		a, trier := withTables(t, tg), deferredApp(t, tg)
		ctx, holder := await.Bounded(t), a.locked(t, key)
		tx := trier.begin(t, sql.LevelDefault)
		require.ErrorIs(t, txlock.TryLock(ctx, trier.Handle, tx, key), lock.ErrBusy)
		var timeout int
		require.NoError(t, tx.QueryRowContext(ctx, "PRAGMA busy_timeout").Scan(&timeout))
		require.Equal(t, 100, timeout)

		require.NoError(t, holder.Commit())
		require.NoError(t, txlock.TryLock(ctx, trier.Handle, tx, key))
		require.NoError(t, debit(ctx, tx))
		require.NoError(t, tx.Commit())
		a.requireDebits(t, 1)
	})
}

func TestTryHoldsWhatItGets(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		a, ctx := newApp(t, tg), await.Bounded(t)
		first, second := a.begin(t, sql.LevelDefault), a.begin(t, sql.LevelDefault)
		require.NoError(t, txlock.TryLock(ctx, a.Handle, first, key))
		require.ErrorIs(t, txlock.TryLock(ctx, a.Handle, second, key), lock.ErrBusy)
		require.NoError(t, first.Commit())
		require.NoError(t, txlock.TryLock(ctx, a.Handle, second, key))
	})
}

func TestTxlockKeysAreBytes(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a, ctx := newApp(t, tg), await.Bounded(t)
		tx := a.begin(t, sql.LevelDefault)
		for _, bad := range []string{"", strings.Repeat("k", 1025)} {
			require.ErrorIs(t, txlock.Lock(ctx, a.Handle, tx, bad), lock.ErrInvalidKey)
			require.ErrorIs(t, txlock.TryLock(ctx, a.Handle, tx, bad), lock.ErrInvalidKey)
			require.ErrorIs(t, txlock.LockAll(ctx, a.Handle, tx, []string{"good", bad}), lock.ErrInvalidKey)
			require.ErrorIs(t, txlock.Do(ctx, a.Handle, bad, target.NothingIn), lock.ErrInvalidKey)
		}
		require.Error(t, txlock.Lock(ctx, a.Handle, tx, key, txlock.WithNamespace(strings.Repeat("n", 129))))
		require.NoError(t, txlock.Lock(ctx, a.Handle, tx, strings.Repeat("\x00", 1024), txlock.WithNamespace(strings.Repeat("\x00", 128))))
		require.NoError(t, txlock.LockAll(ctx, a.Handle, tx, []string{"key", "\xff'\\?$1"}))
		if tg.Kind == target.SQLite {
			return // It has one write lock for all keys.
		}
		other := a.begin(t, sql.LevelDefault)
		for _, free := range []string{"KEY", "key ", "key\x00", "ke", "good"} {
			require.NoError(t, txlock.TryLock(ctx, a.Handle, other, free), "%q", free)
		}
		require.NoError(t, txlock.TryLock(ctx, a.Handle, other, "key", txlock.WithNamespace("other")))
	})
}

func TestTxlockWithoutTheSchema(t *testing.T) {
	t.Parallel()
	for _, p := range target.Databases() {
		a := newApp(t, target.Empty(t, p))
		require.ErrorIs(t, txlock.Do(await.Bounded(t), a.Handle, key, target.NothingIn), sqldb.ErrNoSchema, p)
		tx := a.begin(t, sql.LevelDefault)
		require.ErrorIs(t, txlock.TryLock(await.Bounded(t), a.Handle, tx, key), sqldb.ErrNoSchema, p)
		require.NoError(t, tx.Rollback())
	}
}

// otherStrategies are those whose leases meet a txlock only in the guard.
func otherStrategies(kinds ...servers.Kind) []target.Pair {
	return slices.DeleteFunc(target.Pairs(kinds...), func(p target.Pair) bool { return p.Strategy == "uniquekey" })
}

func TestTxlockTakesTurnsWithGuards(t *testing.T) {
	target.Each(t, otherStrategies(), func(t *testing.T, tg target.Target) {
		a, ctx := withTables(t, tg), await.Bounded(t)
		for i, namespace := range []string{"", "billing"} {
			lease := a.acquire(t, key, lock.WithNamespace(namespace))

			// The lease alone is not in a txlock's way.
			tx := a.locked(t, key, txlock.WithNamespace(namespace))
			require.NoError(t, debit(ctx, tx))
			guarded := await.Go(func() error { return fence.Do(lease.Context(), a.Handle, debit) })
			a.awaitBlocked(t)
			require.NoError(t, tx.Commit())
			require.NoError(t, await.Value(t, guarded))

			tx = a.begin(t, sql.LevelDefault)
			require.NoError(t, fence.Guard(lease.Context(), a.Handle, tx))
			require.NoError(t, debit(ctx, tx))
			locked := await.Go(func() error { return txlock.Do(ctx, a.Handle, key, debit, txlock.WithNamespace(namespace)) })
			a.awaitBlocked(t)
			require.NoError(t, tx.Commit())
			require.NoError(t, await.Value(t, locked))
			a.requireDebits(t, 4*(i+1))
		}
	})
}

func TestTxlockWaitsForAGuardedReader(t *testing.T) {
	target.Each(t, otherStrategies(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		a, ctx := newApp(t, tg), await.Bounded(t)
		reader := a.begin(t, sql.LevelDefault)
		require.NoError(t, fence.Guard(a.acquire(t, key, lock.Shared()).Context(), a.Handle, reader))
		tx := a.begin(t, sql.LevelDefault)
		require.ErrorIs(t, txlock.TryLock(ctx, a.Handle, tx, key), lock.ErrBusy)
		require.NoError(t, reader.Commit())
		require.NoError(t, txlock.TryLock(ctx, a.Handle, tx, key))
	})
}

func TestGuardNeverEndsALiveTxlock(t *testing.T) {
	target.Each(t, otherStrategies(servers.Postgres, servers.MySQL, servers.MariaDB), func(t *testing.T, tg target.Target) {
		const ttl = 2 * time.Second
		a, ctx := withTables(t, tg), await.Bounded(t)
		// An earlier guard leaves its name and its session in the row.
		a.SetMaxIdleConns(1)
		require.NoError(t, a.locker.Do(ctx, "used", func(ctx context.Context) error { return fence.Do(ctx, a.Handle, target.NothingIn) }))

		tx := a.begin(t, sql.LevelDefault)
		require.NoError(t, txlock.LockAll(ctx, a.Handle, tx, []string{"new", "used", "read"}))
		var guards []<-chan error
		for _, lease := range []*lock.Lease{
			a.acquire(t, "new", lock.WithTTL(ttl)),
			a.acquire(t, "used", lock.WithTTL(ttl)),
			a.acquire(t, "read", lock.WithTTL(ttl), lock.Shared()),
		} {
			guards = append(guards, await.Go(func() error { return fence.Do(lease.Context(), a.Handle, target.NothingIn) }))
		}
		a.awaitBlocked(t)
		time.Sleep(ttl + ttl/2) // A guard ends a former holder after one TTL.
		for _, g := range guards {
			require.Empty(t, g, "the guard is still waiting")
		}
		require.NoError(t, debit(ctx, tx))
		require.NoError(t, tx.Commit())
		for _, g := range guards {
			require.NoError(t, await.Value(t, g))
		}
		a.requireDebits(t, 1)
	})
}

func TestLockAllInOppositeOrders(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		const callers, rounds = 4, 10
		a, ctx := withTables(t, tg), await.Bounded(t)
		// LockAll is not run again, so a deadlock would show as an error.
		once := func(keys []string) error {
			tx, err := a.BeginTx(ctx, nil)
			if err != nil {
				return err
			}
			defer tx.Rollback()
			given := slices.Clone(keys)
			if err := txlock.LockAll(ctx, a.Handle, tx, keys); err != nil {
				return err
			}
			if !slices.Equal(given, keys) {
				return errors.New("LockAll changed the caller's slice")
			}
			return errors.Join(debit(ctx, tx), tx.Commit())
		}
		require.NoError(t, errors.Join(await.Together(callers, func(i int) (err error) {
			for range rounds {
				err = errors.Join(err, once([][]string{{"a", "b", "c"}, {"c", "b", "a"}}[i%2]))
			}
			return err
		})()...))
		a.requireDebits(t, callers*rounds)
	})
}

func TestTxlockRowsAreReapedWithoutALocker(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL, target.SQLite), func(t *testing.T, tg target.Target) {
		ctx, quiet := await.Bounded(t), tg.Connect(t, sqldb.WithoutReaper())
		require.NoError(t, txlock.Do(ctx, quiet.Handle, "old", target.NothingIn))
		quiet.MustExec(t, "UPDATE sqllock_fences SET expire_time = 1")

		c := tg.Connect(t)
		await.Until(t, "the old row is reaped", func() bool {
			require.NoError(t, txlock.Do(ctx, c.Handle, "new", target.NothingIn))
			return quiet.Int(t, "SELECT count(*) FROM sqllock_fences WHERE lock_key = ?", []byte("old")) == 0
		})
	})
}
