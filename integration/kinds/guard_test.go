package kinds

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/memory"
)

// guarded returns an open transaction that outlives the lease, as a frozen holder's would.
func guarded(t *testing.T, c target.Client, lease *lock.Lease) (*sql.Tx, error) {
	tx, err := c.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	t.Cleanup(func() { tx.Rollback() })
	ctx, cancel := context.WithTimeout(lease.Context(), patience)
	defer cancel()
	if err = fence.Guard(ctx, c.Handle, tx); err != nil {
		tx.Rollback()
	}
	return tx, err
}

func mustGuard(t *testing.T, c target.Client, lease *lock.Lease) *sql.Tx {
	t.Helper()
	tx, err := guarded(t, c, lease)
	require.NoError(t, err)
	return tx
}

func acquire(t *testing.T, l *lock.Locker, keys []string, opts ...lock.Option) *lock.Lease {
	t.Helper()
	lease, err := l.AcquireAll(t.Context(), keys, append(opts, lock.WithWait(patience))...)
	require.NoError(t, err)
	return lease
}

var k = []string{"k"}

func TestGuardRefusesPermitsAndLostReaders(t *testing.T) {
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		c := tg.Connect(t)
		l := c.Locker(t)
		permit := acquire(t, l, []string{"p"}, lock.WithPermits(2))
		_, err := guarded(t, c, permit)
		require.ErrorIs(t, err, lock.ErrUnsupported)
		inner, err := l.Acquire(permit.Context(), "inner")
		require.NoError(t, err)
		require.NoError(t, mustGuard(t, c, inner).Commit())

		require.NoError(t, mustGuard(t, c, acquire(t, l, k, lock.Shared())).Commit())
		reader := acquire(t, l, k, lock.Shared(), lock.WithMaxHold(ttl/2))
		<-reader.Context().Done()
		_, err = guarded(t, c, reader)
		require.ErrorIs(t, err, lock.ErrLost)
	})
}

// Only the database knows of these losses: the next renewal is seconds away.
func TestGuardAsksAboutEveryKeyAndReader(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		c := tg.ForQueries().Connect(t)
		all := acquire(t, c.Locker(t), []string{"a", "b", "c"})
		c.MustExec(t, "DELETE FROM sqllock_locks WHERE lock_key = ?", []byte("b"))
		_, err := guarded(t, c, all)
		require.ErrorIs(t, err, lock.ErrLost)
		require.ErrorIs(t, context.Cause(all.Context()), lock.ErrLost)

		reader := acquire(t, c.Locker(t), k, lock.Shared())
		c.MustExec(t, "DELETE FROM sqllock_locks WHERE lock_key > ?", []byte("k"))
		_, err = guarded(t, c, reader)
		require.ErrorIs(t, err, lock.ErrLost)
	})
}

// Each transaction is left open past its lease, and its successor has to end it.
func TestFormerHoldersOfEveryKindAreEnded(t *testing.T) {
	target.Each(t, target.Pairs(servers.Kinds()...), func(t *testing.T, tg target.Target) {
		c := tg.Connect(t)
		l := c.Locker(t, lock.WithTTL(ttl))
		first, second := acquire(t, l, k, lock.Shared()), acquire(t, l, k, lock.Shared())
		readers := []*sql.Tx{mustGuard(t, c, first), mustGuard(t, c, second)} // together
		require.NoError(t, first.Release(t.Context()))
		require.NoError(t, second.Release(t.Context()))

		all := acquire(t, l, []string{"a", "k", "z"})
		writer := mustGuard(t, c, all)
		for _, tx := range readers {
			require.Error(t, tx.Commit())
		}
		require.NoError(t, all.Release(t.Context()))

		began := time.Now()
		require.NoError(t, mustGuard(t, c, acquire(t, l, k, lock.Shared())).Commit())
		require.GreaterOrEqual(t, time.Since(began), ttl)
		require.Error(t, writer.Commit())
	})
}

// forupdate spends one connection on a lease, however many keys it has.
func TestManyKeysOnASmallPool(t *testing.T) {
	target.Each(t, target.Pairs(servers.Postgres, servers.MariaDB), func(t *testing.T, tg target.Target) {
		c := tg.Connect(t)
		c.SetMaxOpenConns(3)
		l := c.Locker(t)
		keys := make([]string, lock.MaxKeys)
		for i := range keys {
			keys[i] = fmt.Sprint(i)
		}
		lease := acquire(t, l, keys)
		require.NoError(t, mustGuard(t, c, lease).Commit())
		require.NoError(t, lease.Release(t.Context()))

		results := make(chan error)
		for i := range 16 {
			pair := slices.Clone(keys[i%5 : i%5+2])
			if i%2 == 0 {
				slices.Reverse(pair)
			}
			go func() {
				results <- l.DoAll(t.Context(), pair, func(context.Context) error { return nil }, lock.WithWait(patience))
			}()
		}
		for range 16 {
			require.NoError(t, <-results)
		}
	})
}

func TestReadersFromAnotherStoreFillThePool(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		c, l := tg.Connect(t), target.Client{Driver: memory.New()}.Locker(t)
		c.SetMaxOpenConns(1)
		require.NoError(t, mustGuard(t, c, acquire(t, l, k, lock.Shared())).Commit())
	})
}
