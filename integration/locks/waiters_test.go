package locks

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/sqldb"
)

// A session that is queued on the holder's lock is woken by the server.
func TestWaitersQueueInTheServerOnOneConnection(t *testing.T) {
	pairs := append(target.Pairs(direct...), target.Pair{Strategy: "forupdate", Kind: servers.PgBouncer})
	target.Each(t, pairs, func(t *testing.T, tg target.Target) {
		lease := target.Acquire(t, tg.Connect(t).Locker(t), "k")
		c := tg.Connect(t, sqldb.WithoutReaper())
		l := c.Locker(t)
		var waiters []<-chan error
		for range 30 {
			waiters = append(waiters, await.Go(func() error { return l.Do(t.Context(), "k", target.Nothing) }))
		}
		observe(t, tg).awaitBlocked()
		require.LessOrEqual(t, c.Stats().InUse, 5, "one to wait on, and at most four for short statements")

		require.NoError(t, lease.Release(t.Context()))
		for _, waiter := range waiters {
			require.NoError(t, await.Value(t, waiter))
		}
	})
}

func TestWaitersOnManyKeysLeaveThePoolUsable(t *testing.T) {
	const keys = 12
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		holder, c := tg.Connect(t).Locker(t), withPool(t, tg, 6)
		l := c.Locker(t)
		var waiters []<-chan error
		for i := range keys {
			target.Acquire(t, holder, fmt.Sprint(i))
			waiters = append(waiters, await.Go(func() error { return l.Do(t.Context(), fmt.Sprint(i), target.Nothing) }))
		}
		requireBusyFor(t, 500*time.Millisecond, l, "0")

		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		require.NoError(t, l.Do(ctx, "free", func(ctx context.Context) error {
			_, err := c.ExecContext(ctx, "SELECT 1")
			return err
		}))
		require.NoError(t, holder.Close(ctx))
		for _, waiter := range waiters {
			require.NoError(t, await.Value(t, waiter))
		}
	})
}
