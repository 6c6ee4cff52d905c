package drivertest

import (
	"context"
	"slices"
	"time"

	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
)

var fairCases = []testCase{
	{name: "fair: in order of arrival", needs: Fair, run: arrivalOrder},
	{name: "fair: a waiter that gives up leaves at once", needs: Fair, run: fairGivesUp},
	{name: "fair: a dead waiter expires", needs: Fair, run: deadWaiter},
}

func (s *suite) queue() driver.Queue {
	q, ok := s.client().(driver.Queue)
	s.True(ok, "a driver without a Queue cannot be Fair")
	return q
}

func (s *suite) waiting(q driver.Queue) int {
	tickets, err := q.Tickets(s.ctx, s.request("k", false).Key)
	s.NoError(err)
	return len(tickets)
}

func (s *suite) awaitWaiting(q driver.Queue, n int) {
	s.t.Helper()
	for deadline := time.Now().Add(patience); s.waiting(q) != n; time.Sleep(2 * time.Millisecond) {
		s.True(time.Now().Before(deadline), "the queue never had %d tickets", n)
	}
}

func arrivalOrder(s *suite) {
	lockers, q := []*lock.Locker{s.locker(lock.Fair()), s.locker(lock.Fair()), s.locker(lock.Fair())}, s.queue()
	holder := s.acquire(lockers[0], "k")
	order := make(chan int, 8)
	var waiters []<-chan error
	for i, from := range []int{1, 0, 0, 2, 1, 1, 0, 2} {
		var opts []lock.Option
		if i%3 == 1 && !slices.Contains(s.without, Shared) {
			opts = append(opts, lock.Shared())
		}
		waiters = append(waiters, start(func() error {
			return lockers[from].Do(s.ctx, "k", func(context.Context) error { order <- i; return nil }, opts...)
		}))
		s.awaitWaiting(q, i+1)
	}
	s.NoError(holder.Release(s.ctx))
	for i, w := range waiters {
		s.NoError(receive(s, w))
		s.Equal(i, receive(s, order))
	}
	s.Zero(s.waiting(q))
}

func fairGivesUp(s *suite) {
	l, q := s.locker(lock.Fair()), s.queue()
	holder := s.acquire(s.locker(), "k")
	ctx, cancel := context.WithCancel(s.ctx)
	defer cancel()
	first := start(func() error { return l.Do(ctx, "k", nothing) })
	s.awaitWaiting(q, 1)
	s.busyFor(100*time.Millisecond, l, "k")
	s.awaitWaiting(q, 1) // sooner than the TTL
	second := start(func() error { return l.Do(s.ctx, "k", nothing) })
	s.awaitWaiting(q, 2)

	cancel()
	s.ErrorIs(receive(s, first), context.Canceled)
	s.NoError(holder.Release(s.ctx))
	s.NoError(receive(s, second))
}

func deadWaiter(s *suite) {
	began := time.Now()
	s.abandon(s.queue().Enqueue(s.ctx, s.request("k", false)))
	s.acquire(s.locker(), "k", lock.Fair())
	s.GreaterOrEqual(time.Since(began), ttl, "it overtook a waiter")
}
