package transactions

import (
	"context"
	"database/sql"
	"sync"
	"testing"
	"time"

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
