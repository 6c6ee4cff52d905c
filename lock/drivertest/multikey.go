package drivertest

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/lock"
)

var multiKeyCases = []testCase{
	{name: "all the keys or none", run: allOrNone},
	{name: "transfers conserve the total", run: transfers},
	{name: "keys stay held while a later one is awaited", run: heldWhileWaiting},
}

func allOrNone(s *suite) {
	l, other := s.locker(), s.locker()
	blocker := s.acquire(other, "b")
	s.ErrorIs(l.DoAll(s.ctx, []string{"c", "a", "b"}, nothing, lock.WithWait(0)), lock.ErrBusy)
	s.free(other, "a")
	s.free(other, "c")
	s.NoError(blocker.Release(s.ctx))

	lease, err := l.AcquireAll(s.ctx, []string{"c", "a", "b", "a"})
	s.NoError(err)
	for _, key := range []string{"a", "b", "c"} {
		s.busy(other, key)
	}
	s.NoError(l.DoAll(lease.Context(), []string{"d", "b"}, nothing), "it re-enters the keys that it holds")
	s.free(other, "d")
	s.busy(other, "b")
	s.NoError(lease.Release(s.ctx))
	s.NoError(other.DoAll(s.ctx, []string{"a", "b", "c"}, nothing, lock.WithWait(0)))

	tooMany := make([]string, lock.MaxKeys+1)
	for i := range tooMany {
		tooMany[i] = fmt.Sprint(i)
	}
	for _, keys := range [][]string{nil, {"a", ""}, tooMany} {
		s.ErrorIs(l.DoAll(s.ctx, keys, nothing), lock.ErrInvalidKey)
	}
}

func transfers(s *suite) {
	lockers := []*lock.Locker{s.locker(), s.locker()}
	var accounts [6]atomic.Int64
	s.together(16, func(i int) (err error) {
		random := rand.New(rand.NewPCG(1, uint64(i)))
		for n := 0; n < 3 && err == nil; n++ {
			pair := random.Perm(len(accounts))
			from, to := &accounts[pair[0]], &accounts[pair[1]]
			err = lockers[i%2].DoAll(s.ctx, []string{fmt.Sprint(pair[0]), fmt.Sprint(pair[1])}, func(context.Context) error {
				had, has, amount := from.Load(), to.Load(), random.Int64N(1e9)
				time.Sleep(time.Millisecond) // between the reads and the writes
				from.Store(had - amount)
				to.Store(has + amount)
				return nil
			})
		}
		return err
	})
	var total int64
	for i := range accounts {
		total += accounts[i].Load()
	}
	s.Zero(total)
}

func heldWhileWaiting(s *suite) {
	l, other := s.locker(lock.WithTTL(ttl)), s.locker()
	blocker := s.acquire(other, "b")
	waiter := start(func() error { return l.DoAll(s.ctx, []string{"b", "a"}, nothing) })
	s.Eventually(func() bool { return other.TryDo(s.ctx, "a", nothing) != nil }, patience, 10*time.Millisecond)
	s.busyFor(ttl*5/4, other, "a")
	s.NoError(blocker.Release(s.ctx))
	s.NoError(receive(s, waiter))
}
