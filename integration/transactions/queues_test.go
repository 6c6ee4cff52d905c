package transactions

import (
	"context"
	"database/sql"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/txlock"
)

func TestATransactionGetsTwoKeysWhoseQueuesOutlastHalfATTL(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		a, ttl := newApp(t, tg), lock.WithTTL(time.Second)
		ctx, stop := context.WithCancel(await.Within(t, 2*time.Minute))
		var rivals, queued sync.WaitGroup
		defer rivals.Wait()
		defer stop()
		for _, name := range []string{"a", "a", "b", "b"} {
			queued.Add(1)
			served := sync.OnceFunc(queued.Done)
			rivals.Go(func() {
				for ctx.Err() == nil {
					_ = a.locker.Do(ctx, name, func(ctx context.Context) error {
						served()
						return pause.For(ctx, 550*time.Millisecond)
					})
				}
			})
		}
		queued.Wait()

		require.NoError(t, txlock.Do(ctx, a.Handle, key, func(ctx context.Context, _ *sql.Tx) error {
			return a.locker.Do(ctx, "a", func(ctx context.Context) error { return a.locker.Do(ctx, "b", target.Nothing, ttl) }, ttl)
		}))
	})
}

// On uniquekey the txlock itself waits for the writer.
func TestAReaderInsideATxlockOnItsKeyOutwaitsAWriter(t *testing.T) {
	pairs := slices.DeleteFunc(target.Pairs(servers.Postgres, servers.MySQL), func(p target.Pair) bool { return p.Strategy == "uniquekey" })
	target.Each(t, pairs, func(t *testing.T, tg target.Target) {
		a, rival := withTables(t, tg), newApp(t, tg)
		ctx, writer := await.Bounded(t), rival.acquire(t, key)
		runs, lost := 0, make(chan struct{})
		result := await.Go(func() error {
			return txlock.Do(ctx, a.Handle, key, func(ctx context.Context, tx *sql.Tx) error {
				runs++
				if runs == 1 {
					defer close(lost)
				}
				return a.locker.Do(ctx, key, func(ctx context.Context) error {
					other, err := rival.BeginTx(ctx, nil)
					if err != nil {
						return err
					}
					defer other.Rollback()
					assert.ErrorIs(t, txlock.TryLock(t.Context(), rival.Handle, other, key), lock.ErrBusy)
					return debit(ctx, tx)
				}, lock.Shared())
			})
		})
		await.Value(t, lost)
		require.NoError(t, pause.For(ctx, time.Second)) // the writer's work
		require.NoError(t, writer.Release(ctx))
		require.NoError(t, await.Value(t, result))
		require.Equal(t, 2, runs)
		a.requireDebits(t, 1)
	})
}
