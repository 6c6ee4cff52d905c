package guard

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/memory"
	"github.com/sqllock/sqllock/txlock"
)

func TestSessionThatMayNotBeEndedIsNamed(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		c, superuser := tg.Connect(t), tg
		superuser.Server = tg.Server.Admin()
		l := c.Locker(t, lock.WithTTL(ttl))

		former := acquire(bounded(t), t, l, key)
		tx := guarded(former.Context(), t, superuser.ForQueries().Connect(t))
		query := "SELECT CONNECTION_ID()"
		if tg.Kind.IsPostgres() {
			query = "SELECT pg_backend_pid()"
		}
		var session int64
		require.NoError(t, tx.QueryRowContext(t.Context(), query).Scan(&session))
		require.NoError(t, former.Release(t.Context()))

		lease := acquire(bounded(t), t, l, key)
		err := guard(lease.Context(), c)
		require.ErrorContains(t, err, fmt.Sprintf("session %d,", session))
		require.NotErrorIs(t, err, lock.ErrLost)

		require.NoError(t, tx.Commit())
		require.NoError(t, guard(lease.Context(), c))
	})
}

func TestLongTransactionOfTheSameLeaseIsNotEnded(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		if !tg.Kind.IsPostgres() {
			tg.Server = tg.Server.With("innodb_lock_wait_timeout", "1") // shorter than the wait
		}
		observer, c := tg.ForQueries().Connect(t), tg.Connect(t)
		l := c.Locker(t, lock.WithTTL(ttl))
		outer := acquire(bounded(t), t, l, key)
		again := acquire(outer.Context(), t, l, key)
		// A program that is changing strategy holds its key on both.
		both := acquire(again.Context(), t, target.Client{Driver: memory.New()}.Locker(t, lock.WithTTL(ttl)), key)

		tx := guarded(both.Context(), t, c)
		var waiting []<-chan error
		for _, lease := range []*lock.Lease{outer, again, both} {
			waiting = append(waiting, await.Go(func() error { return guard(lease.Context(), c) }))
		}
		awaitBlocked(t, observer, tg.Kind, 3)
		time.Sleep(ttl + time.Second) // nothing is to happen
		for _, done := range waiting {
			require.Empty(t, done)
		}
		require.NoError(t, tx.Commit())
		for _, done := range waiting {
			require.NoError(t, <-done)
		}
	})
}

func TestFormerReaderIsEndedFromBehindATxlock(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		observer, c := tg.ForQueries().Connect(t), tg.Connect(t)
		l := c.Locker(t, lock.WithTTL(ttl))
		former, err := l.Acquire(bounded(t), key, lock.Shared())
		require.NoError(t, err)
		tx := guarded(former.Context(), t, c)
		require.NoError(t, former.Release(t.Context()))
		ahead := await.Go(func() error {
			return txlock.Do(t.Context(), c.Handle, key, func(context.Context, *sql.Tx) error { return nil })
		})
		awaitBlocked(t, observer, tg.Kind, 1)

		lease := acquire(bounded(t), t, l, key)
		require.NoError(t, await.Value(t, await.Go(func() error { return guard(lease.Context(), c) })))
		require.NoError(t, lease.Release(t.Context()))
		require.NoError(t, await.Value(t, ahead))
		require.Error(t, tx.Commit())
	})
}

func TestWaitingGuardHearsOfTheLoss(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		c := tg.Connect(t)
		lease := acquire(bounded(t), t, c.Locker(t), key)
		tx := guarded(lease.Context(), t, c)
		done := await.Go(func() error { return guard(lease.Context(), c) })
		awaitBlocked(t, tg.ForQueries().Connect(t), tg.Kind, 1)
		require.NoError(t, lease.Release(t.Context()))
		require.ErrorIs(t, <-done, lock.ErrLost)
		require.NoError(t, tx.Commit())
	})
}

// Every connection that the application can get is waiting behind a former holder.
func TestSaturatedPool(t *testing.T) {
	target.Each(t, target.Pairs(withSessions...), func(t *testing.T, tg target.Target) {
		other, c := tg.Connect(t), tg.Connect(t)
		former := acquire(bounded(t), t, other.Locker(t), key)
		// When InnoDB undoes the insert of a row, those that waited for it deadlock.
		require.NoError(t, guard(former.Context(), other))
		tx := guarded(former.Context(), t, other)
		require.NoError(t, former.Release(t.Context()))

		c.SetMaxOpenConns(4)
		lease := acquire(bounded(t), t, c.Locker(t, lock.WithTTL(ttl)), key)
		var waiting []<-chan error
		for range 8 {
			waiting = append(waiting, await.Go(func() error { return guard(lease.Context(), c) }))
		}
		for _, done := range waiting {
			require.NoError(t, <-done)
		}
		require.Error(t, tx.Commit())
		require.NoError(t, lease.Release(t.Context()))
	})
}

// A lease from elsewhere keeps no connection of this pool, so the guard opens one
// beside it to end the session.
func TestSaturatedPoolWithAnotherDriver(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		if !tg.Kind.IsPostgres() {
			tg.Server = tg.Server.With("innodb_lock_wait_timeout", "1")
		}
		c := tg.Connect(t)
		l := target.Client{Driver: memory.New()}.Locker(t, lock.WithTTL(ttl))
		former := acquire(bounded(t), t, l, key)
		tx := guarded(former.Context(), t, tg.Connect(t))
		require.NoError(t, former.Release(t.Context()))

		lease := acquire(bounded(t), t, l, key)
		c.SetMaxOpenConns(1)
		require.NoError(t, guard(lease.Context(), c))
		require.Error(t, tx.Commit())
	})
}
