package drivertest

import (
	"context"
	"time"

	"github.com/sqllock/sqllock/lock"
)

var permitCases = []testCase{
	{name: "n permits and no more", run: permits},
	{name: "callers that disagree on n", run: permitsDisagree},
	{name: "a dead holder's permit returns", run: deadPermit},
}

func permits(s *suite) {
	lockers, three := []*lock.Locker{s.locker(), s.locker()}, lock.WithPermits(3)
	held := make([]*lock.Lease, 3)
	s.together(3, func(i int) (err error) {
		held[i], err = lockers[i%2].TryAcquire(s.ctx, "k", three)
		return err
	})
	for _, l := range append(lockers, s.locker()) {
		s.busy(l, "k", three)
	}
	s.NoError(lockers[0].TryDo(held[0].Context(), "k", nothing, three), "re-entry needs no permit")

	waiter := start(func() error { return lockers[0].Do(s.ctx, "k", nothing, three) })
	s.NoError(held[1].Release(s.ctx))
	s.NoError(receive(s, waiter))
}

func permitsDisagree(s *suite) {
	lockers := []*lock.Locker{s.locker(), s.locker()}
	var r room
	s.together(8, func(i int) (err error) {
		for n := 0; n < 3 && err == nil; n++ {
			err = lockers[i%2].Do(s.ctx, "k", func(context.Context) error { return r.visit(3) }, lock.WithPermits(2+i/4))
		}
		return err
	})
}

func deadPermit(s *suite) {
	began := time.Now()
	s.dead("k", false) // the first permit is the key itself
	l := s.locker()
	s.acquire(l, "k", lock.WithPermits(2))
	s.acquire(l, "k", lock.WithPermits(2))
	s.GreaterOrEqual(time.Since(began), ttl, "there were three holders")
}
