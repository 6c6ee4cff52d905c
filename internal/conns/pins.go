package conns

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/sqllock/sqllock/lock/driver"
)

// defaultPins is for a pool without a limit, so that locks cannot use up the server's connections.
const defaultPins = 64

// ErrPinCircle refuses a claim whose holder waits for others that wait for it. They could go
// on if it gave up its pins.
var ErrPinCircle = fmt.Errorf("%w", driver.ErrUnsupported)

// Pins limits the connections in whose sessions locks live. Set Usage before the first call.
type Pins struct {
	// Usage is that of the application's pool, by whose size the limit goes.
	Usage func() (size, inUse int)

	mu    sync.Mutex
	held  map[*Pin]struct{}
	queue []*Pin
	// Claims have been refused beside a full pool, with no pin released, between these times.
	stuckSince, lastStuck time.Time
}

// A Pin is the right to keep one such connection.
type Pin struct {
	pins    *Pins
	claim   Claim
	granted chan struct{}
	blocked int // callers that hold the pin and are waiting for another
}

// A Claim asks for a pin.
type Claim struct {
	// Since is the caller's place in the queue, which it keeps when it asks again.
	Since time.Time
	// Hurried gives it a head start, as it has little time and the others have plenty.
	Hurried bool
	// Until is when it stops waiting.
	Until time.Time
	// Held lists the pins that cannot be given up until the claim is answered. Such
	// a claim goes first, as it will free more pins than it takes.
	Held []*Pin
}

func (c Claim) goesBefore(other Claim) bool {
	if nested := len(c.Held) > 0; nested != (len(other.Held) > 0) {
		return nested
	}
	return c.place().Before(other.place())
}

// headStart is limited, so that a stream of hurried claims starves no other.
const headStart = 2 * time.Second

func (c Claim) place() time.Time {
	if c.Hurried {
		return c.Since.Add(-headStart)
	}
	return c.Since
}

func (p *Pins) size() int {
	size, _ := p.Usage()
	return size
}

func (p *Pins) limit() int {
	if size := p.size(); size > 0 {
		return size - 2
	}
	return defaultPins
}

// Claim waits for a pin. It returns driver.ErrFull when the claim's time is up, and
// driver.ErrUnsupported if waiting cannot help.
func (p *Pins) Claim(ctx context.Context, c Claim) (*Pin, error) {
	pin := &Pin{pins: p, claim: c, granted: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.queue = slices.Insert(p.queue, sort.Search(len(p.queue), func(i int) bool { return c.goesBefore(p.queue[i].claim) }), pin)
	defer func() { p.queue = slices.DeleteFunc(p.queue, func(other *Pin) bool { return other == pin }) }()
	p.serve()
	if p.has(pin) {
		return pin, nil
	}

	block := func(delta int) {
		for _, held := range c.Held {
			held.blocked += delta
		}
	}
	block(1)
	defer block(-1)
	limit := p.limit()
	if len(c.Held) > 0 && p.allBlocked() {
		return nil, p.refuseNested(c)
	}

	p.mu.Unlock()
	select {
	case <-pin.granted:
	case <-time.After(time.Until(c.Until)):
	case <-ctx.Done():
	}
	p.mu.Lock()
	if p.has(pin) {
		return pin, nil
	}
	return nil, cmp.Or(ctx.Err(), p.checkStuck(), fmt.Errorf("%w: all %d connections that locks may take are in use; enlarge the pool or use uniquekey", driver.ErrFull, limit))
}

// ClaimToWait is Claim for a session that has no lock yet, and could poll instead. It
// leaves most pins to holders, and never waits.
func (p *Pins) ClaimToWait() (*Pin, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.held) >= Spares(p.size()) {
		return nil, ErrNoSpare
	}
	pin := &Pin{pins: p}
	p.grant(pin)
	return pin, nil
}

// Affordable reports whether the pin may be kept while its owner only waits.
func (pin *Pin) Affordable() bool {
	p := pin.pins
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.held) <= Spares(p.size())
}

// Release gives the right to the next in the queue.
func (pin *Pin) Release() {
	p := pin.pins
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.held, pin)
	p.lastStuck = time.Time{}
	p.serve()
}

// The rest is called with the mutex held.

// refuseNested explains why waiting cannot help a claim, when every pin's holder waits for one more.
func (p *Pins) refuseNested(c Claim) error {
	if p.allAmong(c.Held) {
		return fmt.Errorf("%w: this caller has all %d connections that locks may take, and needs one more; "+
			"enlarge the pool by one for each lock that is nested, or use uniquekey", driver.ErrUnsupported, p.limit())
	}
	return fmt.Errorf("%w: all %d connections that locks may take are held by callers waiting for one more; "+
		"give the pool more of them than callers nest locks at once, or use uniquekey", ErrPinCircle, p.limit())
}

// checkStuck refuses a claim once the pool has been full, and no pin has come free, for
// Starvation. The pins' holders may need a connection from a transaction that waits here.
func (p *Pins) checkStuck() error {
	size, inUse := p.Usage()
	now := time.Now()
	if size == 0 || inUse < size || now.Sub(p.lastStuck) > Starvation/2 {
		p.stuckSince = now
	}
	p.lastStuck = now
	if now.Sub(p.stuckSince) < Starvation {
		return nil
	}
	return fmt.Errorf("%w: all %d of its connections, and the %d that locks may take, have been in use for %v; enlarge it, or use uniquekey",
		ErrStarved, size, len(p.held), Starvation)
}

func (p *Pins) serve() {
	for len(p.queue) > 0 && len(p.held) < p.limit() {
		p.grant(p.queue[0])
		close(p.queue[0].granted)
		p.queue = p.queue[1:]
	}
}

func (p *Pins) grant(pin *Pin) {
	if p.held == nil {
		p.held = map[*Pin]struct{}{}
	}
	p.held[pin] = struct{}{}
}

func (p *Pins) has(pin *Pin) bool {
	_, ok := p.held[pin]
	return ok
}

func (p *Pins) allBlocked() bool {
	for pin := range p.held {
		if pin.blocked == 0 {
			return false
		}
	}
	return true
}

func (p *Pins) allAmong(pins []*Pin) bool {
	for pin := range p.held {
		if !slices.Contains(pins, pin) {
			return false
		}
	}
	return true
}
