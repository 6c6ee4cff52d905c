package locks

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
)

func TestCutOffHolderHearsBeforeItsSuccessorStarts(t *testing.T) {
	target.Each(t, target.Pairs(networked...), func(t *testing.T, tg target.Target) {
		for name, connect := range connectors(tg) {
			parallel(t, name, func(t *testing.T, key string) {
				proxied, network := tg.Proxied(t)
				holder := connect(t, proxied).Locker(t, lock.WithTTL(shortTTL))
				successor := connect(t, tg).Locker(t)
				defer network.Heal()

				working := make(chan context.Context, 1)
				result := await.Go(func() error {
					return holder.Do(t.Context(), key, func(ctx context.Context) error {
						working <- ctx
						<-ctx.Done()
						return nil
					})
				})
				work := await.Value(t, working)
				requireBusyFor(t, shortTTL/3, successor, key) // past the first renewal
				require.NoError(t, work.Err())

				network.Drop()
				dropped := time.Now()
				lease := target.Acquire(t, successor, key)
				requireOnly(t, context.Cause(work), lock.ErrLost)
				require.LessOrEqual(t, time.Since(dropped), shortTTL+time.Second)
				requireOnly(t, await.Value(t, result), lock.ErrLost)

				// The stale renewals and the release arrive now, and change nothing.
				network.Heal()
				requireBusy(t, holder, key)
				require.NoError(t, lease.Release(t.Context()))
				target.Acquire(t, holder, key)
			})
		}
	})
}
