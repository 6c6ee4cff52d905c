package waiting

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
)

// The tests and the benchmarks play the same scenes, at different sizes.

// crowd has n callers queue behind a holder and a waiting writer, and returns the
// bytes that the server sent for each. meanwhile runs for as long as they are being served.
func crowd(t testing.TB, tg target.Target, n int, kind lock.Option, meanwhile func(context.Context, *lock.Locker)) (bytesEach int) {
	ctx, observer := bounded(t), tg.ForQueries().Connect(t)
	holder := target.Acquire(t, instance(t, tg), key)
	writer := instance(t, tg)
	wrote := together(t, 1, func(int) error { return writer.Do(ctx, key, target.Nothing) })
	awaitTickets(t, observer, 1)

	proxied, network := tg.Proxied(t)
	l := instance(t, proxied)
	served := together(t, n, func(int) error { return l.Do(ctx, key, target.Nothing, kind) })
	awaitTickets(t, observer, n+1)
	serving, stop := context.WithCancel(ctx)
	watched := together(t, 1, func(int) error { meanwhile(serving, l); return nil })
	require.NoError(t, holder.Release(ctx))
	wrote()
	served()
	stop()
	watched()
	return network.BytesReplied() / n
}

// fairLockers has each of n lockers take the key in turn, and returns the round trips for a grant.
func fairLockers(t testing.TB, tg target.Target, n, rounds int) float64 {
	ctx := bounded(t)
	proxied, network := tg.Proxied(t)
	const warmUp = 3 // rounds in which connections are opened
	var grants, start, end atomic.Int64
	first, last := int64(n*warmUp), int64(n*(warmUp+rounds))
	lockers := make([]*lock.Locker, n)
	for i := range lockers {
		lockers[i] = instance(t, proxied, lock.Fair())
	}
	together(t, n, func(i int) (err error) {
		for err == nil && grants.Load() < last {
			err = lockers[i].Do(ctx, key, func(context.Context) error {
				switch grants.Add(1) {
				case first:
					start.Store(int64(network.RoundTrips()))
				case last:
					end.Store(int64(network.RoundTrips()))
				}
				time.Sleep(time.Millisecond)
				return nil
			})
		}
		return err
	})()
	return float64(end.Load()-start.Load()) / float64(last-first)
}

// permitWaiter waits for d while all n permits are held, and returns its round trips a second.
func permitWaiter(t testing.TB, tg target.Target, n int, d time.Duration) float64 {
	ctx, permits := bounded(t), lock.WithPermits(n)
	holder := instance(t, tg)
	var last *lock.Lease
	for range n {
		last = target.Acquire(t, holder, key, permits)
	}
	proxied, network := tg.Proxied(t)
	l := instance(t, proxied)
	require.ErrorIs(t, l.TryDo(ctx, key, target.Nothing, permits), lock.ErrBusy)

	before, start := network.RoundTrips(), time.Now()
	require.ErrorIs(t, l.Do(ctx, key, target.Nothing, permits, lock.WithWait(d)), lock.ErrBusy)
	rate := float64(network.RoundTrips()-before) / time.Since(start).Seconds()

	waiter := await.Go(func() error { return l.Do(ctx, key, target.Nothing, permits) })
	require.NoError(t, last.Release(ctx))
	require.NoError(t, await.Value(t, waiter))
	require.NoError(t, holder.Close(ctx))
	return rate
}

// busyKey has n lockers of several goroutines take one key without a pause, until
// done says so. It returns each locker's turns.
func busyKey(t testing.TB, tg target.Target, n int, done func(turns []int64) bool) []int64 {
	const goroutines = 3
	ctx := bounded(t)
	lockers, counts := make([]*lock.Locker, n), make([]atomic.Int64, n)
	for i := range lockers {
		lockers[i] = instance(t, tg)
	}
	turns := func() (all []int64) {
		for i := range counts {
			all = append(all, counts[i].Load())
		}
		return all
	}
	var over atomic.Bool
	var final []int64
	together(t, n*goroutines, func(i int) (err error) {
		for err == nil && !over.Load() {
			err = lockers[i%n].Do(ctx, key, func(context.Context) error {
				counts[i%n].Add(1)
				time.Sleep(5 * time.Millisecond)
				if now := turns(); done(now) && !over.Swap(true) {
					final = now
				}
				return nil
			})
		}
		return err
	})()
	return final
}

func sum(turns []int64) (n int64) {
	for _, each := range turns {
		n += each
	}
	return n
}

func describe(turns []int64) string {
	return fmt.Sprint("turns by locker: ", slices.Sorted(slices.Values(turns)))
}
