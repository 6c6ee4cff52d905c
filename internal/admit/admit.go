// Package admit limits how many callers are at work at once. It knows no SQL.
package admit

import (
	"context"
	"slices"
	"sort"
	"sync"
	"time"
)

// A Count admits callers in order of arrival. Set its fields before the first call.
type Count struct {
	// Limit returns how many may be inside at once, or zero for any number.
	Limit func() int
	// Stall, if set, is how long the count may stand still before it admits one more.
	// Those inside may be waiting for one who is not, in a way that it cannot see.
	Stall time.Duration

	mu     sync.Mutex
	inside int
	queue  []*entrant
	valve  *time.Timer
	moved  time.Time
}

type entrant struct {
	arrived  time.Time
	admitted chan struct{}
}

// Enter returns once the caller is inside, and must then be followed by Leave. The
// caller's place is the time that it first arrived.
func (c *Count) Enter(ctx context.Context, arrived time.Time) error {
	c.mu.Lock()
	if len(c.queue) == 0 && c.hasRoom() {
		c.inside++
		c.mu.Unlock()
		return nil
	}
	e := &entrant{arrived: arrived, admitted: make(chan struct{})}
	c.enqueue(e)
	c.mu.Unlock()

	select {
	case <-e.admitted:
		return nil
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if at := slices.Index(c.queue, e); at >= 0 {
		c.queue = slices.Delete(c.queue, at, at+1)
	} else {
		c.leave()
	}
	return ctx.Err()
}

// Return is Enter for a caller that has only stepped out, and does not wait.
func (c *Count) Return() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inside++
}

// Leave makes room for the next caller.
func (c *Count) Leave() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.leave()
}

// The rest is called with the mutex held.

func (c *Count) hasRoom() bool {
	limit := c.Limit()
	return limit == 0 || c.inside < limit
}

func (c *Count) enqueue(e *entrant) {
	at := sort.Search(len(c.queue), func(i int) bool { return c.queue[i].arrived.After(e.arrived) })
	c.queue = slices.Insert(c.queue, at, e)
	if len(c.queue) == 1 {
		c.noteMove()
	}
	c.admitAll() // the limit may have been raised
}

func (c *Count) leave() {
	c.inside--
	c.admitAll()
	c.noteMove()
}

func (c *Count) admitAll() {
	for len(c.queue) > 0 && c.hasRoom() {
		c.admitFirst()
	}
}

func (c *Count) admitFirst() {
	close(c.queue[0].admitted)
	c.queue = c.queue[1:]
	c.inside++
}

// noteMove starts the time to a stall afresh.
func (c *Count) noteMove() {
	if c.Stall == 0 || len(c.queue) == 0 {
		return
	}
	c.moved = time.Now()
	if c.valve == nil {
		c.valve = time.AfterFunc(c.Stall, c.admitIfStalled)
	} else {
		c.valve.Reset(c.Stall)
	}
}

func (c *Count) admitIfStalled() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.queue) > 0 && time.Since(c.moved) >= c.Stall {
		c.admitFirst()
		c.noteMove()
	}
}
