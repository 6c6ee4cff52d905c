package waiting

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/txlock"
)

const advisoryLocks = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"

var postgres = target.Databases(servers.Postgres)

func manyKeys(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("%03d", i))
	}
	return names
}

func TestLeasesThatNobodyWaitsForTakeFewAdvisoryLocks(t *testing.T) {
	target.Each(t, postgres, func(t *testing.T, tg target.Target) {
		l, observer := instance(t, tg), tg.Connect(t)
		for _, name := range manyKeys(200) {
			target.Acquire(t, l, name)
		}
		await.Until(t, "the first leases have their signals", func() bool { return observer.Int(t, advisoryLocks) >= 4 })
		require.EqualValues(t, 4, observer.Int(t, advisoryLocks))
	})
}

func TestAGuardOfManyKeysTakesFewAdvisoryLocks(t *testing.T) {
	target.Each(t, postgres, func(t *testing.T, tg target.Target) {
		c := tg.Connect(t)
		l, names := c.Locker(t), manyKeys(200)
		count := func(ctx context.Context, tx *sql.Tx) error {
			var n int
			err := tx.QueryRowContext(ctx, advisoryLocks+" AND pid = pg_backend_pid()").Scan(&n)
			require.LessOrEqual(t, n, 19) // 16 labels of leases, the one that the rest share, the table's, and a txlock's
			return err
		}
		require.NoError(t, l.DoAll(bounded(t), names, func(ctx context.Context) error { return fence.Do(ctx, c.Handle, count) }))
		require.NoError(t, txlock.Do(bounded(t), c.Handle, key, func(ctx context.Context, tx *sql.Tx) error {
			for _, name := range names {
				require.NoError(t, l.Do(ctx, name, target.Nothing))
			}
			return count(ctx, tx)
		}))
		require.NoError(t, txlock.Do(bounded(t), c.Handle, key, func(ctx context.Context, tx *sql.Tx) error {
			require.NoError(t, txlock.LockAll(ctx, c.Handle, tx, names))
			return count(ctx, tx)
		}))
	})
}

func TestTheSharedLabelEndsOnlyAFormerHolder(t *testing.T) {
	target.Each(t, postgres, func(t *testing.T, tg target.Target) {
		const ttl = 3 * time.Second
		ctx, c := bounded(t), tg.Connect(t)
		l, names := c.Locker(t, lock.WithTTL(ttl)), manyKeys(40)
		guarded := func(lease *lock.Lease) (*sql.Tx, error) {
			tx, err := c.BeginTx(ctx, nil)
			require.NoError(t, err)
			t.Cleanup(func() { tx.Rollback() })
			return tx, fence.Guard(lease.Context(), c.Handle, tx)
		}
		former, err := l.AcquireAll(ctx, names)
		require.NoError(t, err)
		frozen, err := guarded(former)
		require.NoError(t, err)
		require.NoError(t, former.Release(ctx))

		// The successor's last key has the shared label too.
		successor, err := l.AcquireAll(ctx, append([]string{"039"}, func() (others []string) {
			for _, name := range names {
				others = append(others, "!"+name)
			}
			return others
		}()...))
		require.NoError(t, err)
		live, err := guarded(successor)
		require.NoError(t, err)
		require.Error(t, frozen.Commit())

		// A txlock in a transaction with the shared label is waited for.
		require.NoError(t, txlock.Lock(ctx, c.Handle, live, key))
		brief, cancel := context.WithTimeout(ctx, ttl+time.Second)
		defer cancel()
		err = l.Do(brief, key, func(ctx context.Context) error {
			return fence.Do(ctx, c.Handle, func(context.Context, *sql.Tx) error { return nil })
		})
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.NoError(t, live.Commit())
	})
}

// It is not parallel, as thousands of locks would slow the tests that have short TTLs.
func TestInstancesTogetherLeaveRoomInTheLockTable(t *testing.T) {
	tg := target.On(t, "advisory", servers.StartWithSmallLockTable(t))
	observer := tg.Connect(t)
	table := observer.Int(t, "SELECT current_setting('max_locks_per_transaction')::int * current_setting('max_connections')::int")
	const instances = 4
	for i := range instances {
		l := instance(t, tg, lock.WithNamespace(fmt.Sprint(i)))
		var err error
		for n := 0; err == nil; n++ {
			_, err = l.Acquire(bounded(t), fmt.Sprint(n), lock.WithWait(0))
		}
		require.True(t, errors.Is(err, lock.ErrFull), err)
	}
	require.InDelta(t, table/4, observer.Int(t, advisoryLocks), 32*instances)
}
