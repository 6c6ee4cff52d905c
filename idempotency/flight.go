package idempotency

import (
	"context"
	"sync"
	"time"
)

// A flight is this process's one attempt on a key. Duplicates learn from it, so
// a burst of them costs the database one caller.
type flight struct {
	known chan struct{} // closed once row is set, or will not be
	once  sync.Once
	row   *row
}

func (f *flight) tell(r *row) {
	f.once.Do(func() {
		f.row = r
		close(f.known)
	})
}

// alone makes an attempt, unless one that is under way can answer for it.
func (c *call) alone(ctx context.Context, try attempt) (value []byte, other *row, err error) {
	var impatient <-chan time.Time
	if c.foreign { // the flight may be waiting for this caller's connection or write lock
		impatient = time.After(peekTimeout)
	}
	for {
		c.mu.Lock()
		f := c.flights[c.key]
		if f == nil {
			c.flight = &flight{known: make(chan struct{})}
			c.flights[c.key] = c.flight
			c.mu.Unlock()
			break
		}
		c.mu.Unlock()
		select {
		case <-f.known:
		case <-impatient:
			c.flight = &flight{known: make(chan struct{})}
			return c.pastFrozen(ctx, try)
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		}
		// What to do about an unknown outcome or a large result is each caller's own choice.
		if f.row != nil && f.row.state != unknown && (!f.row.brief || c.admitLarge != nil) {
			return nil, f.row, nil
		}
	}
	defer func() {
		c.mu.Lock()
		delete(c.flights, c.key)
		c.mu.Unlock()
		if c.foreign { // what it read may be its own transaction's, and never commit
			c.flight.tell(nil)
		}
		c.flight.tell(other)
	}()
	return c.pastFrozen(ctx, try)
}

// starting tells duplicates that the work is about to run.
func (c *call) starting() { c.flight.tell(&row{hash: c.hash[:], state: running}) }
