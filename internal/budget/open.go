package budget

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/lock/driver"
)

const (
	// Starvation is how long a full pool may give us nothing before its waiters fail.
	Starvation = 8 * time.Second
	// dialTimeout bounds one try at a connection beside the pool, and redial spaces them.
	dialTimeout = 5 * time.Second
	redial      = time.Second
)

// ErrStarved means that a full pool gave no connection in time.
var ErrStarved = fmt.Errorf("%w: no free connection in the pool", driver.ErrUnavailable)

// Borrow returns a connection for the application's own work, which the budget
// does not count. Give it to the pool's Return.
func (b *Budget[C]) Borrow(ctx context.Context) (c C, err error) {
	s, err := b.obtain(ctx, func() bool { return false })
	if err == nil {
		c = s.Conn
	}
	return c, err
}

// open is obtain for a connection that has been counted as borrowed.
func (b *Budget[C]) open(ctx context.Context, mayDial func() bool) (*Slot[C], error) {
	s, err := b.obtain(ctx, mayDial)
	if err != nil || s.beside {
		b.mu.Lock()
		b.borrowed--
		b.mu.Unlock()
	}
	return s, err
}

// obtain waits for the pool, unless rescue ends the wait first.
func (b *Budget[C]) obtain(ctx context.Context, mayDial func() bool) (*Slot[C], error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var dialled *Slot[C]
	var starved error
	start, done := time.Now(), make(chan struct{})
	timer := time.AfterFunc(stall, func() {
		defer close(done)
		defer cancel()
		dialled, starved = b.rescue(ctx, start, mayDial)
	})
	c, err := b.pool.Borrow(ctx)
	if !timer.Stop() {
		cancel()
		<-done
	}
	switch {
	case err == nil:
		now := time.Now()
		if b.lastBorrow.Store(&now); dialled != nil {
			b.close(dialled)
		}
		return &Slot[C]{Conn: c}, nil
	case dialled != nil || starved != nil:
		return dialled, starved
	}
	return nil, err
}

// rescue watches a wait for the pool. It returns a connection beside the pool or
// ErrStarved, or neither once ctx has ended.
func (b *Budget[C]) rescue(ctx context.Context, start time.Time, mayDial func() bool) (*Slot[C], error) {
	var refusal error
	var refused time.Time
	for ; ctx.Err() == nil; _ = pause.For(ctx, stall) {
		size, inUse := b.pool.Usage()
		if size == 0 || inUse < size {
			continue // it is the server that is slow
		}
		if time.Since(refused) >= redial && mayDial() && b.enterBeside(size) {
			bounded, cancel := context.WithTimeout(ctx, dialTimeout)
			c, err := b.pool.Dial(bounded)
			if cancel(); err == nil {
				return &Slot[C]{Conn: c, beside: true}, nil
			}
			b.leaveBeside()
			refusal, refused = err, time.Now()
		}
		if last := b.lastBorrow.Load(); last != nil && last.After(start) {
			start = *last // a pool that moves is only busy
		}
		if time.Since(start) >= Starvation && ctx.Err() == nil {
			text := fmt.Sprintf("all %d of its connections have been in use for %v; enlarge it, or end transactions sooner", size, Starvation)
			if refusal != nil && !errors.Is(refusal, errors.ErrUnsupported) {
				text += "; opening one beside it failed: " + refusal.Error()
			}
			return nil, fmt.Errorf("%w: %s", ErrStarved, text)
		}
	}
	return nil, nil
}

// enterBeside counts one more connection beside the pool, unless there are limit
// already. Then one is being closed or is idle, since pins and shared connections
// need no more between them, and the caller asks again once it has gone.
func (b *Budget[C]) enterBeside(limit int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.beside >= limit {
		b.retire(func(s *Slot[C]) bool { return s.beside })
		return false
	}
	b.beside++
	return true
}

func (b *Budget[C]) leaveBeside() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.beside--
}
