package drivertest

import (
	"context"
	"time"

	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
)

var expiryCases = []testCase{
	{name: "a live holder outlasts its TTL", run: outlastsTTL},
	{name: "a dead holder expires and changes nothing", run: deadHolder},
	{name: "the holder hears first", run: hearsFirst},
	{name: "a maximum hold frees hung work", run: maxHold},
}

func outlastsTTL(s *suite) {
	// The context that bounded the wait ends long before the work.
	ctx, cancel := context.WithCancel(s.ctx)
	lease, err := s.locker().Acquire(ctx, "k", lock.WithTTL(ttl))
	cancel()
	s.NoError(err)
	s.busyFor(ttl*7/4, s.locker(), "k")
	s.NoError(lease.Context().Err())
	s.NoError(lease.Release(s.ctx))
}

func deadHolder(s *suite) {
	began := time.Now()
	stale := s.dead("k", false)
	successor := s.acquire(s.locker(), "k")
	s.GreaterOrEqual(time.Since(began), ttl, "it expired early")

	s.ErrorIs(stale.Check(s.ctx), lock.ErrLost)
	s.ErrorIs(stale.Renew(s.ctx), lock.ErrLost)
	s.ErrorIs(stale.Release(s.ctx), lock.ErrLost)
	s.busy(s.locker(), "k")
	s.NoError(successor.Release(s.ctx))
}

// hanging is a driver whose renewals and releases never come back, whatever
// their context, until the test ends.
type hanging struct {
	driver.Driver
	driver.Client
	until <-chan struct{}
}

func (h hanging) Open() (c driver.Client, err error) {
	h.Client, err = h.Driver.Open()
	return h, err
}

func (h hanging) Acquire(ctx context.Context, r driver.Request) (driver.Grant, error) {
	g, err := h.Client.Acquire(ctx, r)
	return hangingGrant{g, h.until}, err
}

type hangingGrant struct {
	driver.Grant
	until <-chan struct{}
}

func (g hangingGrant) Renew(ctx context.Context) error {
	<-g.until
	return g.Grant.Renew(ctx)
}

func (g hangingGrant) Release(context.Context) error {
	<-g.until
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return g.Grant.Release(ctx)
}

func hearsFirst(s *suite) {
	// A longer TTL, as a grant that takes a quarter of it has to be renewed at once.
	holder := s.lockerOn(hanging{Driver: s.driver, until: s.t.Context().Done()}, lock.WithTTL(2*ttl))
	working := make(chan context.Context, 1)
	result := start(func() error {
		return holder.Do(s.ctx, "k", func(ctx context.Context) error {
			working <- ctx
			<-ctx.Done()
			return nil
		})
	})
	work := receive(s, working)
	s.acquire(s.locker(), "k")
	s.ErrorIs(context.Cause(work), lock.ErrLost)
	s.ErrorIs(receive(s, result), lock.ErrLost)
}

func maxHold(s *suite) {
	l := s.locker(lock.WithTTL(ttl))
	s.acquire(l, "neighbour") // may keep a shared session alive
	working, unblock := make(chan context.Context, 1), make(chan struct{})
	result := start(func() error {
		return l.Do(s.ctx, "k", func(ctx context.Context) error {
			working <- ctx
			select {
			case <-unblock:
			case <-s.ctx.Done():
			}
			return nil
		}, lock.WithMaxHold(200*time.Millisecond))
	})
	work := receive(s, working)

	successor := s.acquire(l, "k")
	s.ErrorIs(context.Cause(work), lock.ErrLost)
	close(unblock)
	s.ErrorIs(receive(s, result), lock.ErrLost)
	s.busy(s.locker(), "k")
	s.NoError(successor.Release(s.ctx))
}
