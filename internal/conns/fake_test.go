package conns

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sqllock/sqllock/internal/pause"
)

type conn struct {
	own           bool
	inUse, closed atomic.Bool
}

// A pool is first come, first served, and takes a millisecond to connect or to close.
type pool struct {
	t                 assert.TestingT
	places            chan struct{}
	lifetime          time.Duration
	refuses, isClosed atomic.Bool
	own, most, dials  atomic.Int64 // own counts from the start of Dial to the end of Return
}

var errTooMany = errors.New("too many clients")

func newPool(t assert.TestingT, size int) (*pool, *Set[*conn]) {
	p := &pool{t: t, places: make(chan struct{}, size)}
	return p, New(p)
}

func (p *pool) Usage() (size, inUse int)              { return cap(p.places), len(p.places) }
func (p *pool) Lifetimes() (open, idle time.Duration) { return p.lifetime, 0 }
func (p *pool) Closed() bool                          { return p.isClosed.Load() }

func (p *pool) Borrow(ctx context.Context) (*conn, error) {
	select {
	case p.places <- struct{}{}:
		return &conn{}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (p *pool) Dial(ctx context.Context) (*conn, error) {
	p.dials.Add(1)
	for n, most := p.own.Add(1), p.most.Load(); n > most && !p.most.CompareAndSwap(most, n); {
		most = p.most.Load()
	}
	err := pause.For(ctx, time.Millisecond)
	if err == nil && p.refuses.Load() {
		err = errTooMany
	}
	if err != nil {
		p.own.Add(-1)
		return nil, err
	}
	return &conn{own: true}, nil
}

func (p *pool) Return(c *conn) {
	assert.False(p.t, c.closed.Swap(true), "returned twice")
	assert.False(p.t, c.inUse.Load(), "returned while in use")
	if c.own {
		time.Sleep(time.Millisecond)
		p.own.Add(-1)
	} else {
		<-p.places
	}
}

// fill has the application take every connection that is free.
func (p *pool) fill() (empty func()) {
	n := cap(p.places) - len(p.places)
	for range n {
		p.places <- struct{}{}
	}
	return func() {
		for range n {
			<-p.places
		}
	}
}

// use takes a connection, and has it to itself for d.
func (p *pool) use(ctx context.Context, s *Set[*conn], use Use, d time.Duration, broken bool) (waited time.Duration, err error) {
	start := time.Now()
	slot, err := s.Take(ctx, use)
	waited = time.Since(start)
	if err != nil {
		return waited, err
	}
	assert.False(p.t, slot.Conn.inUse.Swap(true), "given to two callers")
	assert.False(p.t, slot.Conn.closed.Load(), "given out after its return")
	assert.False(p.t, use == Kept && !slot.Conn.own, "a session has one of the application's")
	time.Sleep(d)
	slot.Conn.inUse.Store(false)
	s.Put(slot, broken)
	return waited, nil
}
