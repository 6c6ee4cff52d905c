package queue

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/ratelimit"
	"github.com/sqllock/sqllock/reaper"
)

func newLimiter(t *testing.T, c target.Client, n int, per time.Duration) *ratelimit.Limiter {
	l, err := ratelimit.New(c.Handle, "name", n, per)
	require.NoError(t, err)
	return l
}

func TestLimitersShareAnAllowanceExactly(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		const n, keys = 25, 3
		var allowed, remaining atomic.Int64
		var callers sync.WaitGroup
		for range 3 {
			l := newLimiter(t, tg.ForQueries().Connect(t), n, 1000*time.Hour)
			for i := range 30 {
				callers.Go(func() {
					for range 2 {
						result, err := l.Allow(await.Bounded(t), fmt.Sprint(i%keys))
						assert.NoError(t, err)
						if result.Allowed {
							allowed.Add(1)
							remaining.Add(int64(result.Remaining))
						} else {
							assert.InDelta(t, 40, result.RetryAfter.Hours(), 0.1)
						}
					}
				})
			}
		}
		callers.Wait()
		require.EqualValues(t, keys*n, allowed.Load())
		require.EqualValues(t, keys*n*(n-1)/2, remaining.Load())
	})
}

func TestWaitSpacesCallsAndIdleKeysAreReaped(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		const n, calls = 50, 20
		c := tg.ForQueries().Connect(t)
		limiters, began := []*ratelimit.Limiter{newLimiter(t, c, n, time.Second), newLimiter(t, tg.ForQueries().Connect(t), n, time.Second)}, time.Now()
		var callers sync.WaitGroup
		for i := range calls {
			callers.Go(func() { assert.NoError(t, limiters[i%2].Wait(await.Bounded(t), "key")) })
		}
		callers.Wait()
		require.GreaterOrEqual(t, time.Since(began), (calls-1)*time.Second/n)
		await.Until(t, "the key is reaped", func() bool {
			_, err := reaper.Once(t.Context(), c.Handle)
			require.NoError(t, err)
			return c.Int(t, "SELECT count(*) FROM sqllock_rates") == 0
		})

		slow := newLimiter(t, c, 1, time.Hour)
		require.NoError(t, slow.Wait(t.Context(), "slow"))
		for range 3 { // callers that give up use up nothing
			ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
			require.ErrorIs(t, slow.Wait(ctx, "slow"), context.DeadlineExceeded)
			cancel()
		}
		result, err := slow.Allow(t.Context(), "slow")
		require.NoError(t, err)
		require.InDelta(t, 1, result.RetryAfter.Hours(), 0.01)
	})
}
