package store

import (
	"context"
	"time"

	"github.com/sqllock/sqllock/internal/conns"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/lock/driver"
)

// PinWait is how long one request queues for the right to pin a connection.
const PinWait = pause.Slow

// A Pin is a connection that is kept for what lives in its session.
type Pin struct {
	*Conn
	store *Store
	right *conns.Pin // nil unless the session is for locks
	slot  *slot
}

// A Pinned grant occupies a connection.
type Pinned interface {
	Pin() *Pin
}

// Pin takes a connection for a request's lock. It returns driver.ErrFull if locks have
// had all that they may take until the given time.
func (s *Store) Pin(ctx context.Context, r driver.Request, until time.Time) (*Pin, error) {
	claim := conns.Claim{Since: r.Queued, Hurried: r.Hurried, Until: until}
	for _, g := range r.Held {
		if pinned, ok := g.(Pinned); ok && s.SamePool(pinned.Pin().store) {
			claim.Held = append(claim.Held, pinned.Pin().right)
		}
	}
	right, err := s.pool.pins.Claim(ctx, claim)
	if err != nil {
		return nil, err
	}
	return s.connectPin(ctx, right, s.taking(conns.Pinned))
}

// PinToWait is Pin for a request that waits for its lock in the server, and could poll
// instead. It and the next two return conns.ErrNoSpare rather than wait.
func (s *Store) PinToWait(ctx context.Context) (*Pin, error) {
	right, err := s.pool.pins.ClaimToWait()
	if err != nil {
		return nil, err
	}
	return s.connectOptional(ctx, right, s.taking(conns.Pinned))
}

// Keep takes one of our connections for a session that only speeds things up.
func (s *Store) Keep(ctx context.Context) (*Pin, error) {
	return s.connectOptional(ctx, nil, s.taking(conns.Kept))
}

// Spare takes a connection that the application can easily do without for a second.
func (s *Store) Spare(ctx context.Context) (*Pin, error) {
	return s.connectOptional(ctx, nil, s.pool.conns.Spare)
}

// Spares is how many connections Spare may have out at once.
func (s *Store) Spares() int { return conns.Spares(s.PoolSize()) }

func (s *Store) connectOptional(ctx context.Context, right *conns.Pin, take func(context.Context) (*slot, error)) (*Pin, error) {
	brief, cancel := context.WithTimeout(ctx, pause.Slow)
	defer cancel()
	pin, err := s.connectPin(brief, right, take)
	if err != nil && brief.Err() != nil && ctx.Err() == nil {
		return nil, conns.ErrNoSpare
	}
	return pin, err
}

func (s *Store) connectPin(ctx context.Context, right *conns.Pin, take func(context.Context) (*slot, error)) (_ *Pin, err error) {
	pin := &Pin{store: s, right: right}
	pin.slot, err = s.live(ctx, false, take)
	if err == nil {
		err = s.enter(ctx, pin.slot.Conn)
	}
	if err != nil {
		pin.Release()
		return nil, err
	}
	pin.Conn = pin.slot.Conn
	return pin, nil
}

// Expires returns the end of the connection's lifetime, or zero.
func (pin *Pin) Expires() time.Time { return pin.slot.Expires }

// Affordable reports whether a lock's pin may be kept while its owner only waits.
func (pin *Pin) Affordable() bool { return pin.right.Affordable() }

// Release gives the connection up. Unless broken, it must hold no lock.
func (pin *Pin) Release() {
	if pin.slot != nil {
		pin.store.pool.put(pin.slot)
	}
	if pin.right != nil {
		pin.right.Release()
	}
}

// CanWait returns how long, at most d, the server can be asked to wait for a
// lock. MySQL counts whole seconds, and our sessions wait for one.
func (s *Store) CanWait(d time.Duration) time.Duration {
	switch {
	case !s.Dialect().Has(dialect.Sessions):
	case !s.Dialect().Has(dialect.SessionLimits):
		return max(d.Truncate(time.Millisecond), 0)
	case d >= time.Second:
		return time.Second
	}
	return 0
}
