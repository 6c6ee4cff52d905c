package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/lock/driver"
)

const (
	// Limits for a pool that sets none, so that locks cannot use up the server's connections.
	defaultPins     = 64
	defaultOptional = 16
	// pinWait is how long Pin queues for a place.
	pinWait = time.Second
	// optionalWait is how long PinOptional may take to connect.
	optionalWait = time.Second
)

// ErrNoSpare is PinOptional's refusal.
var ErrNoSpare = errors.New("sqllock: no connection to spare")

type pinSet struct {
	pins       map[*Pin]int // how many callers that hold the pin are waiting for another
	pinWaiters []*Pin
}

// A Pin is a connection kept for the locks in its session. It reserves a lane
// too, for the statements that cannot run in that session.
type Pin struct {
	*Conn
	store    *Store
	admitted chan struct{}
}

// pinLimits leaves one connection for the lane and one for the application.
// Pins that only speed things up leave it more.
func (p *pool) pinLimits() (all, optional int) {
	size, _ := p.Usage()
	if size == 0 {
		return defaultPins, defaultOptional
	}
	return size - 2, min(size/2, size-3, defaultOptional)
}

// Pin takes a connection. held lists the grants that cannot be given up until
// this call returns. A caller with any queues briefly for a place, ahead of new
// callers, as it will free more than it takes.
func (s *Store) Pin(ctx context.Context, held []driver.Grant) (*Pin, error) {
	p := s.pool
	pin := &Pin{store: s}
	p.mu.Lock()
	limit, _ := p.pinLimits()
	if len(p.pins) < limit && len(p.pinWaiters) == 0 {
		p.pins[pin] = 0
	} else if err := p.queue(ctx, pin, held, limit); err != nil {
		p.mu.Unlock()
		return nil, err
	}
	p.mu.Unlock()
	return pin.connect(ctx)
}

// queue is called and returns with p.mu held.
func (p *pool) queue(ctx context.Context, pin *Pin, held []driver.Grant, limit int) error {
	if len(held) == 0 {
		return errFull(limit)
	}
	mark := func(delta int) {
		for _, g := range held {
			if pinned, ok := g.(interface{ Pin() *Pin }); ok {
				if _, ours := p.pins[pinned.Pin()]; ours {
					p.pins[pinned.Pin()] += delta
				}
			}
		}
	}
	mark(1)
	defer mark(-1)
	stuck := true
	for _, waiting := range p.pins {
		stuck = stuck && waiting > 0
	}
	if stuck {
		return fmt.Errorf("%w: all %d connections that locks may take are held by callers waiting for one more; "+
			"nested locks need a pool of at least %d, or use uniquekey", driver.ErrUnsupported, limit, limit+3)
	}

	pin.admitted = make(chan struct{})
	p.pinWaiters = append(p.pinWaiters, pin)
	p.mu.Unlock()
	timeout := time.NewTimer(pinWait)
	defer timeout.Stop()
	select {
	case <-pin.admitted:
	case <-timeout.C:
	case <-ctx.Done():
	}
	p.mu.Lock()
	if _, ok := p.pins[pin]; ok {
		return nil
	}
	p.pinWaiters = slices.DeleteFunc(p.pinWaiters, func(w *Pin) bool { return w == pin })
	return cmp.Or(ctx.Err(), errFull(limit))
}

func errFull(limit int) error {
	return fmt.Errorf("%w: all %d connections that locks may take are in use; enlarge the pool or use uniquekey", driver.ErrFull, limit)
}

// PinOptional takes a connection only if the application can easily spare it.
func (s *Store) PinOptional(ctx context.Context) (*Pin, error) {
	p := s.pool
	pin := &Pin{store: s}
	p.mu.Lock()
	_, limit := p.pinLimits()
	if len(p.pins) >= limit || len(p.pinWaiters) > 0 || len(p.spares) == 0 && p.saturated() {
		p.mu.Unlock()
		return nil, ErrNoSpare
	}
	p.pins[pin] = 0
	p.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, optionalWait)
	defer cancel()
	return pin.connect(ctx)
}

func (pin *Pin) connect(ctx context.Context) (_ *Pin, err error) {
	pin.store.Reserve()
	if err = pin.store.OpenLane(ctx); err == nil {
		pin.Conn, err = pin.store.pool.takeSpare(ctx)
	}
	if err != nil {
		pin.Release()
		return nil, err
	}
	return pin, nil
}

// Affordable reports whether the pin is within the limit for optional ones, and
// so may be kept while its owner only waits.
func (pin *Pin) Affordable() bool {
	p := pin.store.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	_, limit := p.pinLimits()
	return len(p.pins) <= limit && len(p.pinWaiters) == 0
}

// CanWait returns how long, at most d, the server can be asked to wait for a
// lock. MySQL counts whole seconds, and our sessions wait for one.
func (s *Store) CanWait(d time.Duration) time.Duration {
	switch {
	case s.Dialect() == stmt.Postgres:
		return d.Truncate(time.Millisecond)
	case s.Dialect() == stmt.MySQL && d >= time.Second:
		return time.Second
	}
	return 0
}

// Release gives the connection up. Unless broken, it must hold no lock.
func (pin *Pin) Release() {
	p := pin.store.pool
	if pin.Conn != nil {
		p.putSpare(pin.Conn)
	}
	pin.store.Unreserve()

	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.pins, pin)
	if len(p.pinWaiters) > 0 {
		next := p.pinWaiters[0]
		p.pinWaiters = p.pinWaiters[1:]
		p.pins[next] = 0
		close(next.admitted)
	}
}

// CountAdvisory adds delta to the advisory locks held through this pool.
func (s *Store) CountAdvisory(delta int) int { return int(s.pool.advisory.Add(int64(delta))) }

// KnownPooled reports whether connections have been seen to pass through a pooler.
func (s *Store) KnownPooled() bool { return !s.pool.direct.Load() }
