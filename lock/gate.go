package lock

import (
	"container/list"
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"
)

type mode string

const (
	exclusive mode = "exclusive"
	shared    mode = "shared"
	permit    mode = "permit"
)

// A gate queues this locker's callers for one key, in order of arrival. Only the
// first asks the driver, so a hot key costs the store one waiter per locker.
type gate struct {
	holders     []*place
	asking      *place
	waiters     list.List // of *place
	withTickets int       // waiters whose turn has come in the store's queue
	impatient   int       // waiters whose time is up
	// refusal is why the one who is asking still waits. Until that is known nobody
	// is told that the key is busy: the caller ahead may be about to meet an outage.
	refusal error
	// handedOver means that the last to leave had held the key.
	handedOver bool
}

// A place is one caller's standing at a gate.
type place struct {
	key     string
	mode    mode
	permits int
	slot    int // which permit it holds
	ttl     time.Duration
	handed  *hold // from the holder before it; set as it is admitted

	queued    bool // it came through the store's queue
	waiting   *list.Element
	impatient bool
	// patient callers follow a local holder straight into the store's queue.
	// A try would overtake the other processes that wait there.
	patient  bool
	follows  bool
	admitted chan error
	freed    chan struct{} // signalled when a local permit comes back
	withdraw func()        // gives up the ticket that it has taken while it waited

	foundBusy bool      // a permit's slot
	ticket    *ticket   // if it polls
	polled    bool      // for the key
	streak    time.Time // since when its locker has had the key, if it polled
}

// enter returns once the caller may ask the driver for p's key.
func (a *attempt) enter(p *place) error {
	l, key := a.locker, p.key
	if p.mode == permit {
		p.freed = make(chan struct{}, 1)
	}

	l.mu.Lock()
	g := l.gates[key]
	if g == nil {
		p.follows = p.patient && p.mode == exclusive && (p.follows || l.recent.has(key))
		l.gates[key] = new(gate).ask(p)
		l.mu.Unlock()
		return nil
	}
	behindReader := len(g.holders) > 0 && g.holders[0].mode == shared || g.asking != nil && g.asking.mode == shared
	p.admitted = make(chan error, 1)
	p.waiting = g.waiters.PushBack(p)
	if p.queued {
		g.withTickets++
	}
	l.advance(key, g)
	l.mu.Unlock()
	if behindReader && p.patient {
		a.holdBackReaders(p)
	}

	var err error
	timeout, limit := a.timeout(0), a.timeout(a.grace())
	for err == nil {
		select {
		case err := <-p.admitted:
			return err
		case <-timeout:
			l.mu.Lock()
			if p.waiting != nil {
				p.impatient = true
				g.impatient++
				l.advance(key, g)
			}
			l.mu.Unlock()
		case <-limit:
			err = fmt.Errorf("%w, for an earlier call on the same key", errNoAnswer)
		case <-a.ctx.Done():
			err = a.ctx.Err()
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if p.handed != nil {
		return nil // admitted just now, and with the key: the caller will give it up as any other
	}
	l.leave(p)
	return err
}

// The rest is called with the locker's mutex held.

func (g *gate) admits(p *place) bool {
	if len(g.holders) == 0 {
		return true
	}
	return p.mode == g.holders[0].mode && (p.mode == shared || len(g.holders) < p.permits)
}

func (g *gate) ask(p *place) *gate {
	g.asking, g.refusal = p, nil
	if p.follows {
		g.refusal = ErrBusy
	}
	return g
}

func (g *gate) dequeue(p *place) {
	g.waiters.Remove(p.waiting)
	p.waiting = nil
	if p.queued {
		g.withTickets--
	}
	if p.impatient {
		g.impatient--
	}
}

func (l *Locker) advance(key string, g *gate) {
	if first := g.waiters.Front(); first != nil && g.asking == nil {
		if p := first.Value.(*place); g.admits(p) {
			g.dequeue(p)
			p.follows = g.handedOver && p.patient && !p.impatient && p.mode == exclusive
			g.ask(p)
			p.admitted <- nil
		}
	}
	if g.asking == nil {
		g.refusal = ErrBusy // held here
	}
	for e := g.waiters.Front(); e != nil && g.impatient > 0 && g.refusal != nil; {
		p := e.Value.(*place)
		e = e.Next()
		if p.impatient {
			g.dequeue(p)
			p.admitted <- g.refusal
		}
	}
	if g.asking == nil && len(g.holders) == 0 && g.waiters.Len() == 0 {
		delete(l.gates, key)
	}
}

// refused records why the driver did not grant p's key.
func (l *Locker) refused(p *place, why error) {
	g := l.gates[p.key]
	g.refusal = why
	if errors.Is(why, ErrBusy) {
		l.recent.add(p.key)
	}
	l.advance(p.key, g)
}

func (l *Locker) granted(p *place) {
	g := l.gates[p.key]
	g.asking, g.holders = nil, append(g.holders, p)
	if p.polled && (p.streak.IsZero() || p.ticket != nil) {
		p.streak = time.Now()
	}
	l.advance(p.key, g)
}

func (l *Locker) leave(p *place) {
	g := l.gates[p.key]
	if g == nil {
		return
	}
	switch i := slices.Index(g.holders, p); {
	case p.waiting != nil:
		g.dequeue(p)
	case g.asking == p:
		g.asking, g.handedOver = nil, false
	case i >= 0:
		g.holders, g.handedOver = slices.Delete(g.holders, i, i+1), true
		if p.polled {
			l.streaks.remember(p.key, p.streak)
		}
		if g.asking != nil && len(g.asking.freed) < cap(g.asking.freed) {
			g.asking.freed <- struct{}{}
		}
	}
	l.advance(p.key, g)
}

// contention remembers, roughly, which keys were busy a moment ago. A caller
// that loops on such a key queues for it instead of snatching it back.
type contention [64]struct {
	hash  uint64
	until time.Time
}

var contentionSeed = maphash.MakeSeed()

func (c *contention) add(key string) {
	hash := maphash.String(contentionSeed, key)
	entry := &c[hash%uint64(len(c))]
	entry.hash, entry.until = hash, time.Now().Add(time.Second)
}

func (c *contention) has(key string) bool {
	hash := maphash.String(contentionSeed, key)
	entry := &c[hash%uint64(len(c))]
	return entry.hash == hash && time.Now().Before(entry.until)
}
