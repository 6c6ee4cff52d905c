package store

import (
	"context"
	"slices"
	"time"
)

const (
	maxLanes = 4
	// laneStall is how long a caller waits for a busy lane before opening one more.
	laneStall = 100 * time.Millisecond
	// openTimeout bounds a lane's wait for the application's pool and the server.
	openTimeout = time.Minute
)

type laneSet struct {
	reserved    int
	lanes       int // open, idle or not
	opening     int
	idleLanes   []*Conn // newest last
	laneWaiters []chan laneResult
}

type laneResult struct {
	conn *Conn
	err  error
}

// Reserve keeps a lane, once one is open, until Unreserve. A lease reserves
// before it is granted, so a saturated pool cannot stop its renewal.
func (s *Store) Reserve() {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.pool.reserved++
}

// Unreserve undoes one Reserve.
func (s *Store) Unreserve() {
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.reserved--; p.reserved > 0 {
		return
	}
	if p.users == 0 {
		p.retireIdle(time.Now())
	} else {
		p.sweepSoon()
	}
}

// ReservedOnce reports whether the caller's reservation is the only one, so that
// losing the lane would cost no other lease its renewal.
func (s *Store) ReservedOnce() bool {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	return s.pool.reserved <= 1
}

// OpenLane returns once there is a lane for Reserve to keep.
func (s *Store) OpenLane(ctx context.Context) error {
	s.pool.mu.Lock()
	open := s.pool.lanes > 0
	s.pool.mu.Unlock()
	if open {
		return nil
	}
	return s.Quick(ctx, func(*Conn) error { return nil })
}

// Quick is Run on a lane, for statements that never wait long.
func (s *Store) Quick(ctx context.Context, fn func(*Conn) error) error {
	return s.pool.onLane(ctx, false, fn)
}

// Urgent is Quick ahead of the queue, for renewals.
func (s *Store) Urgent(ctx context.Context, fn func(*Conn) error) error {
	return s.pool.onLane(ctx, true, fn)
}

func (p *pool) onLane(ctx context.Context, urgent bool, fn func(*Conn) error) error {
	take := func(ctx context.Context) (*Conn, error) { return p.takeLane(ctx, urgent) }
	return p.retry(ctx, urgent, take, p.putLane, fn)
}

// takeLane never waits on the application's pool itself: a lane is opened in
// the background, and the caller takes whichever is ready first.
func (p *pool) takeLane(ctx context.Context, urgent bool) (*Conn, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	p.mu.Lock()
	if n := len(p.idleLanes); n > 0 {
		c := p.idleLanes[n-1]
		p.idleLanes = p.idleLanes[:n-1]
		p.mu.Unlock()
		return c, nil
	}
	ready := make(chan laneResult, 1)
	if urgent {
		p.laneWaiters = slices.Insert(p.laneWaiters, 0, ready)
	} else {
		p.laneWaiters = append(p.laneWaiters, ready)
	}
	if size, _ := p.Usage(); size == 0 || size >= 6 {
		p.growLanes(2)
	} else {
		p.growLanes(1)
	}
	p.mu.Unlock()

	stall := time.NewTicker(laneStall)
	defer stall.Stop()
	for {
		select {
		case r := <-ready:
			return r.conn, r.err
		case <-stall.C:
			p.mu.Lock()
			p.growLanes(maxLanes)
			p.mu.Unlock()
		case <-ctx.Done():
			p.mu.Lock()
			p.laneWaiters = slices.DeleteFunc(p.laneWaiters, func(w chan laneResult) bool { return w == ready })
			p.mu.Unlock()
			if len(ready) > 0 {
				if r := <-ready; r.conn != nil {
					p.putLane(r.conn)
				}
			}
			return nil, ctx.Err()
		}
	}
}

// growLanes opens the first lane at any cost, and more while the pool has room.
func (p *pool) growLanes(limit int) {
	if n := p.lanes + p.opening; n > 0 && (n >= limit || p.crowded(1) || p.saturated()) {
		return
	}
	p.opening++
	p.ours++
	p.tasks.Go(func(background context.Context) {
		ctx, cancel := context.WithTimeout(background, openTimeout)
		defer cancel()
		c, err := p.open(ctx)

		p.mu.Lock()
		p.opening--
		if err == nil {
			p.lanes++
			p.mu.Unlock()
			p.putLane(c)
			return
		}
		defer p.mu.Unlock()
		p.ours--
		if p.lanes == 0 && ctx.Err() == nil {
			for _, w := range p.laneWaiters {
				w <- laneResult{err: err}
			}
			p.laneWaiters = nil
		}
	})
}

func (p *pool) putLane(c *Conn) {
	p.mu.Lock()
	needed := p.lanes == 1 && (p.reserved > 0 || len(p.laneWaiters) > 0)
	if c.broken || !needed && (p.users == 0 || p.crowded(0)) {
		p.lanes--
		p.ours--
		if needed {
			// Queue for the pool before this connection's place in it comes free.
			p.growLanes(1)
		}
		p.mu.Unlock()
		c.close()
		return
	}
	defer p.mu.Unlock()
	if len(p.laneWaiters) > 0 {
		p.laneWaiters[0] <- laneResult{conn: c}
		p.laneWaiters = p.laneWaiters[1:]
		return
	}
	p.idleLanes = append(p.idleLanes, c)
	p.idle(c)
}
