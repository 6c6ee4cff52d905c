package drivertest

import (
	"context"
	"errors"
	"time"

	"github.com/sqllock/sqllock/lock"
)

var contextCases = []testCase{
	{name: "a cancelled wait is not busy and holds nothing", run: cancelledWait},
	{name: "cancelled work keeps its lock", run: cancelledWork},
	{name: "a panic releases", run: panicReleases},
	{name: "releasing twice is harmless", run: releaseTwice},
	{name: "re-entry", run: reentry},
	{name: "close", run: closeLocker},
}

func cancelledWait(s *suite) {
	a, b := s.locker(), s.locker()
	lease := s.acquire(a, "k")
	for _, l := range []*lock.Locker{a, b} {
		ctx, cancel := context.WithTimeout(s.ctx, 150*time.Millisecond)
		_, err := l.Acquire(ctx, "k")
		cancel()
		s.ErrorIs(err, context.DeadlineExceeded)
		s.NotErrorIs(err, lock.ErrBusy)
	}
	s.NoError(lease.Release(s.ctx))

	// Cancelled at every stage of an acquisition that is about to succeed.
	for d := 20 * time.Microsecond; d < 30*time.Millisecond; d *= 2 {
		ctx, cancel := context.WithTimeout(s.ctx, d)
		if err := b.Do(ctx, "k", nothing); err != nil {
			s.ErrorIs(err, context.DeadlineExceeded)
		}
		cancel()
	}
	s.acquire(a, "k") // sooner than the TTL
}

func cancelledWork(s *suite) {
	other := s.locker()
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	err := s.locker().Do(ctx, "k", func(ctx context.Context) error {
		cancel()
		receive(s, ctx.Done())
		s.busyFor(ttl*5/4, other, "k")
		return ctx.Err()
	}, lock.WithTTL(ttl))
	s.ErrorIs(err, context.Canceled)
	s.NotErrorIs(err, lock.ErrLost)
	s.free(other, "k")
}

func panicReleases(s *suite) {
	s.PanicsWithValue("boom", func() {
		_ = s.locker().Do(s.ctx, "k", func(context.Context) error { panic("boom") })
	})
	s.free(s.locker(), "k")
}

func releaseTwice(s *suite) {
	a, b := s.locker(), s.locker()
	first := s.acquire(a, "k")
	cancelled, cancel := context.WithCancel(s.ctx)
	cancel()
	s.NoError(first.Release(cancelled))
	s.Error(first.Context().Err())
	s.free(b, "k")

	second := s.acquire(a, "k")
	s.NoError(first.Release(s.ctx))
	s.busy(b, "k")
	s.NoError(second.Release(second.Context()))
}

func reentry(s *suite) {
	l, other := s.locker(), s.locker()
	failure := errors.New("from the work")
	err := l.Do(s.ctx, "k", func(ctx context.Context) error {
		var r room
		s.together(6, func(int) error {
			return l.Do(ctx, "k", func(ctx context.Context) error { return l.TryDo(ctx, "k", r.alone) })
		})
		s.busy(l, "k") // without the context it is a stranger
		s.busy(other, "k")
		return failure
	})
	s.Equal(failure, err)
	s.free(other, "k")

	outer := s.acquire(l, "k")
	inner, err := l.Acquire(outer.Context(), "k")
	s.NoError(err)
	s.ErrorIs(l.TryDo(outer.Context(), "k", nothing), lock.ErrBusy)
	s.NoError(outer.Release(s.ctx))
	s.busy(other, "k")
	s.NoError(inner.Release(s.ctx))
	s.free(other, "k")

	// A context that outlives its lease holds nothing.
	s.acquire(other, "k")
	s.ErrorIs(l.TryDo(context.WithoutCancel(inner.Context()), "k", nothing), lock.ErrBusy)
}

func closeLocker(s *suite) {
	l, other := s.locker(), s.locker()
	s.acquire(other, "theirs")
	lease := s.acquire(l, "acquired")
	waiter := start(func() error { return l.Do(s.ctx, "theirs", nothing) })
	working, stopping, stop := make(chan struct{}), make(chan struct{}), make(chan struct{})
	work := start(func() error {
		return l.Do(s.ctx, "working", func(ctx context.Context) error {
			close(working)
			<-ctx.Done()
			close(stopping)
			select {
			case <-stop:
			case <-s.ctx.Done():
			}
			return nil
		})
	})
	receive(s, working)

	closed := start(func() error { return l.Close(s.ctx) })
	receive(s, stopping)
	s.ErrorIs(receive(s, waiter), lock.ErrClosed)
	s.busy(other, "working")
	s.Empty(closed)
	close(stop)
	s.NoError(receive(s, work))
	s.NoError(receive(s, closed))

	s.ErrorIs(context.Cause(lease.Context()), lock.ErrLost)
	s.free(other, "acquired")
	s.free(other, "working")
	s.ErrorIs(l.TryDo(s.ctx, "k", nothing), lock.ErrClosed)
}
