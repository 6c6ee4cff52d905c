package conns

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/lock/driver"
)

const (
	// Starvation is how long a full pool may give us nothing before its waiters fail.
	Starvation = 8 * time.Second
	// redial spaces out tries at a server that refuses, and bounds each wait for the pool.
	redial = pause.Slow
)

var (
	// ErrStarved means that a full pool gave no connection in time.
	ErrStarved = fmt.Errorf("%w: no free connection in the pool", driver.ErrUnavailable)
	// ErrNoSpare refuses a connection for something that is optional.
	ErrNoSpare = errors.New("sqllock: no connection to spare")

	errTimedOut = errors.New("the server did not answer")
)

// Starved explains ErrStarved.
func Starved(size int) error {
	return fmt.Errorf("%w: all %d of its connections have been in use for %v; enlarge it, or end transactions sooner", ErrStarved, size, Starvation)
}

// WhySilent says why statements have no connection, or nothing.
func (s *Set[C]) WhySilent() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if size, _ := s.pool.Usage(); s.forStatements() == 0 && s.isShutOut() {
		return fmt.Sprintf("all %d connections of the pool are in use, and none could be opened beside it", size)
	}
	return ""
}

// isShutOut reports whether both the server and the pool refuse us. The mutex is held.
func (s *Set[C]) isShutOut() bool { return time.Since(s.refused) < Starvation && s.saturated(0) }

// openFor opens connections for the waiters that have been admitted. It insists on one
// for each pin, on one for statements, and on one for locks that slow work does not have. The mutex is held.
func (s *Set[C]) openFor(planned [uses]int) {
	var lacking [uses]int
	for use := range uses {
		lacking[use] = planned[use] - s.busy[use]
	}
	statements, pins := lacking[Renewal]+lacking[Lock]+lacking[Work], lacking[Pinned]
	needed := pins
	behindWork := lacking[Renewal]+lacking[Lock] > 0 && s.forStatements() == s.busy[Work] && time.Since(s.refused) >= redial/10
	if statements > 0 && s.forStatements() == 0 || behindWork {
		needed++
	}
	for s.count() < s.limit+pins {
		insist := s.insisting < needed
		wanted := s.opening < statements+pins+lacking[Kept] && time.Since(s.refused) >= redial
		if !insist && !wanted {
			return
		}
		s.open(insist, statements == 0)
	}
}

func (s *Set[C]) open(insist, forSession bool) {
	s.opening++
	if insist {
		s.insisting++
	}
	// With nobody to keep it open, a new connection would serve a single call.
	poolFirst := insist && s.users == 0 && !s.saturated(0)
	s.tasks.Go(func(ctx context.Context) {
		slot, refusal, err := s.connect(ctx, poolFirst, insist)
		s.mu.Lock()
		defer s.mu.Unlock()
		defer s.settle()
		s.opening--
		if insist {
			s.insisting--
		}
		if refusal != nil && ctx.Err() == nil {
			s.refusal, s.refused = refusal, time.Now()
			s.fail(ErrNoSpare, func(w *waiter[C]) bool { return w.use == Kept })
		}
		switch {
		case slot != nil && forSession:
			slot.use = Kept
			fallthrough
		case slot != nil:
			s.idle = append(s.idle, slot)
		case insist && !errors.Is(err, errTimedOut):
			s.fail(err, s.hasNone)
		}
	})
}

// hasNone reports whether no connection that is open will come free for w.
func (s *Set[C]) hasNone(w *waiter[C]) bool { return w.use == Pinned || s.forStatements() == 0 }

func (s *Set[C]) fail(err error, match func(*waiter[C]) bool) {
	s.queue = slices.DeleteFunc(s.queue, func(w *waiter[C]) bool {
		if !match(w) {
			return false
		}
		w.err = err
		close(w.ready)
		return true
	})
}

// connect also returns why a connection of our own was refused.
func (s *Set[C]) connect(ctx context.Context, poolFirst, mayBorrow bool) (slot *Slot[C], refusal, err error) {
	if poolFirst {
		slot, err = s.from(ctx, standIn)
		if !errors.Is(err, errTimedOut) {
			return slot, nil, err
		}
	}
	slot, refusal = s.from(ctx, own)
	if refusal == nil || !mayBorrow {
		return slot, refusal, refusal
	}
	slot, err = s.from(ctx, standIn)
	return slot, refusal, err
}

func (s *Set[C]) from(ctx context.Context, o origin) (*Slot[C], error) {
	source, timeout := s.pool.Borrow, redial
	if o == own {
		source, timeout = s.pool.Dial, pause.Silent
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := source(ctx)
	if deadline, _ := ctx.Deadline(); err != nil && (ctx.Err() != nil || !time.Now().Before(deadline)) {
		return nil, errTimedOut
	} else if err != nil {
		return nil, err
	}
	slot := &Slot[C]{Conn: conn, origin: o, idleSince: time.Now()}
	var lifetime time.Duration
	lifetime, slot.maxIdle = s.pool.Lifetimes()
	if lifetime > 0 {
		slot.Expires = slot.idleSince.Add(lifetime)
	}
	return slot, nil
}

// saturated reports whether the pool, with more of it in use, has no free connection.
func (s *Set[C]) saturated(more int) bool {
	size, inUse := s.pool.Usage()
	return size > 0 && inUse+more >= size
}

// Spares is the most connections that a pool of that size lends for what is optional.
func Spares(size int) int {
	const most = 16
	if size > 0 {
		return min(size/2, size-3, most)
	}
	return most
}

// maySpare is called with the mutex held.
func (s *Set[C]) maySpare() bool {
	size, _ := s.pool.Usage()
	return s.spares < Spares(size) && !s.saturated(1)
}

// Spare returns a connection of the pool for a wait of a second or so, or ErrNoSpare.
func (s *Set[C]) Spare(ctx context.Context) (*Slot[C], error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if at := slices.IndexFunc(s.idle, func(slot *Slot[C]) bool { return slot.origin == spare }); at >= 0 {
		slot := s.idle[at]
		s.idle, slot.Rested = slices.Delete(s.idle, at, at+1), time.Since(slot.idleSince)
		return slot, nil
	}
	if !s.maySpare() {
		return nil, ErrNoSpare
	}
	s.spares++
	s.mu.Unlock()
	slot, err := s.from(ctx, spare)
	s.mu.Lock()
	if err != nil {
		s.spares--
		return nil, ErrNoSpare
	}
	return slot, nil
}

// addSpare lets a spare connection help with the queue. The mutex is held.
func (s *Set[C]) addSpare() {
	s.spares++
	s.tasks.Go(func(ctx context.Context) {
		slot, err := s.from(ctx, spare)
		s.mu.Lock()
		defer s.mu.Unlock()
		if err != nil {
			s.spares--
			return
		}
		s.idle = append(s.idle, slot)
		s.settle()
	})
}
