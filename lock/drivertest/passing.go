package drivertest

import (
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
)

var passingCases = []testCase{
	{name: "a grant that is passed on or released is over", run: passedIsOver},
	{name: "one locker's callers do not keep a key among them", run: noHoarding},
}

// A driver need not pass, so the checks follow what it chose to do.
func passedIsOver(s *suite) {
	client, rival := s.client(), s.locker()
	for range 5 {
		r := s.request("k", false)
		r.TTL, r.Wait = 30*time.Second, time.Second
		old, err := client.Acquire(s.ctx, r)
		s.NoError(err)
		var next driver.Grant
		if passable, ok := old.(driver.Passable); ok {
			next, err = passable.Pass(s.ctx, rand.Text())
		} else {
			err = old.Release(s.ctx)
		}
		s.NoError(err)
		s.ErrorIs(old.Check(s.ctx), lock.ErrLost)
		s.ErrorIs(old.Renew(s.ctx), lock.ErrLost)
		if next != nil {
			s.busy(rival, "k")
			s.NoError(next.Renew(s.ctx))
			s.NoError(next.Release(s.ctx))
		}
		s.free(rival, "k")
	}
}

func noHoarding(s *suite) {
	busy := s.locker()
	var r room
	var served atomic.Bool
	var turns atomic.Int32
	begun := make(chan struct{})
	s.together(5, func(i int) error {
		if i == 0 {
			defer served.Store(true)
			select {
			case <-begun:
			case <-s.ctx.Done():
			}
			return s.locker().Do(s.ctx, "k", r.alone, lock.WithWait(patience))
		}
		for !served.Load() {
			err := busy.Do(s.ctx, "k", func(ctx context.Context) error {
				if turns.Add(1) == 10 {
					close(begun)
				}
				return r.alone(ctx)
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
}
