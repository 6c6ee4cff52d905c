// Package pool tests locks on a pool that the application's own transactions
// have filled, on real servers.
package pool

import (
	"context"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
)

// shortTTL is for leases whose TTL a test outlasts. The others keep the default.
const shortTTL = 3 * time.Second

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// acquire returns a lease that lasts until cleanup at the latest.
func acquire(t *testing.T, l *lock.Locker, key string, opts ...lock.Option) *lock.Lease {
	t.Helper()
	lease := target.Acquire(t, l, key, opts...)
	t.Cleanup(func() { _ = lease.Release(context.Background()) })
	return lease
}

// A call is what a caller does with a context that it may cancel.
type call func(context.Context) error

// hangUp makes a call twice to see how long it takes, and then cancels one at a
// random moment in each of several equal parts of that time. prepare is given a
// number that it has not seen.
func hangUp(t *testing.T, parts int, prepare func(n int) call) {
	t.Helper()
	took := await.Patience
	for n := range 2 { // the first may have to connect, and prepare statements
		do := prepare(n)
		start := time.Now()
		require.NoError(t, do(await.Bounded(t)))
		took = min(took, time.Since(start))
	}
	random := rand.New(rand.NewPCG(1, 2))
	interrupted := 0
	for part := range parts {
		do := prepare(2 + part)
		ctx, cancel := context.WithCancel(t.Context())
		start := time.Now()
		timer := time.AfterFunc(time.Duration((float64(part)+random.Float64())/float64(parts)*float64(took)), cancel)
		_ = await.Value(t, await.Go(func() error { return do(ctx) })) // it may finish or not
		if timer.Stop() {
			took = min(took, time.Since(start))
		} else {
			interrupted++
		}
		cancel()
	}
	require.NotZero(t, interrupted, "no call was cancelled before it returned")
}
