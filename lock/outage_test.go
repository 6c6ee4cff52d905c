package lock_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/lock"
)

func TestLossComesTwoThirdsOfATTLAfterTheRequestWasSent(t *testing.T) {
	for name, outage := range map[string]fault{"refused": refuse, "silent": hang} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				d, failure := newFaulty(), errors.New("from the work")
				d.set(func(context.Context) error { time.Sleep(5 * time.Second); return nil })
				sent := time.Now()
				err := newLocker(t, d).Do(t.Context(), "k", func(ctx context.Context) error {
					d.set(outage)
					<-ctx.Done()
					return failure
				})
				require.Equal(t, 20*time.Second, time.Since(sent))
				require.ErrorIs(t, err, lock.ErrLost)
				require.ErrorIs(t, err, failure)
				require.NotErrorIs(t, err, lock.ErrUnavailable)
			})
		})
	}
}

func TestAShortOutageCostsNoLease(t *testing.T) {
	for name, outage := range map[string]fault{"refused": refuse, "silent": hang} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				d := newFaulty()
				lease := acquire(t, newLocker(t, d), "k")
				d.set(outage)
				time.Sleep(15 * time.Second)
				d.set(nothing)
				time.Sleep(time.Hour)
				require.NoError(t, lease.Release(t.Context()))
			})
		})
	}
}

func TestAFailedReleaseIsRepeatedAndDoesNotFailTheWork(t *testing.T) {
	bubble(t, func(t *testing.T) {
		d := newFaulty()
		require.NoError(t, newLocker(t, d).Do(t.Context(), "k", func(context.Context) error { d.set(refuse); return nil }))
		d.set(nothing)
		acquire(t, newLocker(t, d.store), "k", lock.WithWait(2*time.Second))
	})
}

func TestAKeyThatWasBusyBeforeAnOutageIsNotBusyDuringIt(t *testing.T) {
	bubble(t, func(t *testing.T) {
		d := newFaulty()
		l, lease := newLocker(t, d), acquire(t, newLocker(t, d.store), "k")
		waiter := make(chan error)
		go func() { waiter <- l.Do(t.Context(), "k", nothing) }()
		time.Sleep(time.Second)
		require.ErrorIs(t, l.TryDo(t.Context(), "k", nothing), lock.ErrBusy)

		d.set(hang)
		time.Sleep(time.Minute)
		require.NoError(t, lease.Release(t.Context()))
		require.ErrorIs(t, l.TryDo(t.Context(), "k", nothing), lock.ErrUnavailable)
		d.set(nothing)
		require.NoError(t, <-waiter)
	})
}

func TestCloseThatTimesOutStopsRenewing(t *testing.T) {
	bubble(t, func(t *testing.T) {
		d := newFaulty()
		l, result := newLocker(t, d), make(chan error)
		go func() {
			result <- l.Do(t.Context(), "k", func(context.Context) error { time.Sleep(time.Hour); return nil })
		}()
		time.Sleep(time.Minute)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		require.ErrorIs(t, l.Close(ctx), context.DeadlineExceeded)
		acquire(t, newLocker(t, d.store), "k", lock.WithWait(l.TTL()+time.Second)) // it may just have been renewed
		require.ErrorIs(t, <-result, lock.ErrLost)
	})
}
