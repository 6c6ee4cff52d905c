package drivertest

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/lock"
)

var sharedCases = []testCase{
	{name: "readers together, a writer alone", needs: Shared, run: readersTogether},
	{name: "readers and writers never meet", needs: Shared, run: readersAndWriters},
	{name: "readers do not starve a writer", needs: Shared, run: writerNotStarved},
	{name: "a reader cannot upgrade", needs: Shared, run: noUpgrade},
	{name: "a dead reader expires and a live one does not", needs: Shared, run: deadReader},
}

func readersTogether(s *suite) {
	lockers := []*lock.Locker{s.locker(), s.locker()}
	readers := make([]*lock.Lease, 4)
	s.together(4, func(i int) (err error) {
		readers[i], err = lockers[i%2].TryAcquire(s.ctx, "k", lock.Shared())
		return err
	})
	other := s.locker()
	for _, reader := range readers {
		s.busy(other, "k")
		s.busy(lockers[1], "k")
		s.NoError(reader.Release(s.ctx))
	}
	writer, err := other.TryAcquire(s.ctx, "k")
	s.NoError(err)
	s.busy(lockers[0], "k", lock.Shared())
	s.busy(other, "k", lock.Shared())
	s.NoError(writer.Release(s.ctx))
	s.free(lockers[0], "k", lock.Shared())
}

func readersAndWriters(s *suite) {
	lockers := []*lock.Locker{s.locker(), s.locker(), s.locker()}
	var inside atomic.Int32
	visit := func(weight, limit int32) func(context.Context) error {
		return func(context.Context) error {
			defer inside.Add(-weight)
			before := inside.Add(weight)
			time.Sleep(time.Millisecond) // the work
			if max(before, inside.Load()) > limit {
				return errors.New("a writer was not alone")
			}
			return nil
		}
	}
	s.together(6, func(i int) (err error) {
		for n := 0; n < 6 && err == nil; n++ {
			if (i+n)%3 == 0 {
				err = lockers[i%3].Do(s.ctx, "k", visit(100, 100))
			} else {
				err = lockers[i%3].Do(s.ctx, "k", visit(1, 99), lock.Shared())
			}
		}
		return err
	})
}

// Each reader leaves only once the next is in, or has been turned away.
func writerNotStarved(s *suite) {
	lockers := []*lock.Locker{s.locker(), s.locker()}
	reader := s.acquire(lockers[0], "k", lock.Shared())
	writing := s.locker()
	var wrote atomic.Bool
	writer := start(func() error {
		return writing.Do(s.ctx, "k", func(context.Context) error { wrote.Store(true); return nil })
	})
	for n, deadline := 1, time.Now().Add(patience); !wrote.Load(); n++ {
		s.True(time.Now().Before(deadline), "the writer is starved")
		next, err := lockers[n%2].Acquire(s.ctx, "k", lock.Shared(), lock.WithWait(300*time.Millisecond))
		s.NoError(reader.Release(s.ctx))
		if err != nil {
			s.ErrorIs(err, lock.ErrBusy)
			next = s.acquire(lockers[n%2], "k", lock.Shared())
		}
		reader = next
	}
	s.NoError(receive(s, writer))
}

func noUpgrade(s *suite) {
	l := s.locker()
	reader := s.acquire(l, "k", lock.Shared())
	s.ErrorIs(l.Do(reader.Context(), "k", nothing), lock.ErrUnsupported)
	s.ErrorIs(l.DoAll(reader.Context(), []string{"a", "k"}, nothing), lock.ErrUnsupported)
	s.NoError(l.Do(reader.Context(), "k", nothing, lock.Shared()))
	s.NoError(reader.Release(s.ctx))

	writer := s.acquire(l, "k")
	s.NoError(l.Do(writer.Context(), "k", nothing, lock.Shared()))
	s.free(s.locker(), "a")
}

func deadReader(s *suite) {
	began := time.Now()
	stale := s.dead("k", true)
	s.dead("beside a live one", true)
	live := s.acquire(s.locker(), "beside a live one", lock.Shared(), lock.WithTTL(ttl))

	writer := s.locker()
	s.acquire(writer, "k")
	s.GreaterOrEqual(time.Since(began), ttl, "it expired early")
	s.ErrorIs(stale.Check(s.ctx), lock.ErrLost)
	s.ErrorIs(stale.Renew(s.ctx), lock.ErrLost)
	s.busyFor(ttl/2, writer, "beside a live one")
	s.NoError(live.Release(s.ctx))
	s.acquire(writer, "beside a live one")
}
