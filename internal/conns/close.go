package conns

// All of this file is called with the mutex held, except tick.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

const (
	// How long an idle connection is kept: the next that a statement or a pin would take,
	// any other of our own, and one of the application's.
	keepLast     = 5 * time.Minute
	keepExtra    = 5 * time.Second
	keepBorrowed = 100 * time.Millisecond
	// stall is how long a statement waits before a spare connection is borrowed for it.
	stall = 20 * time.Millisecond
	// idleTick is how often we look at a pool, which tells nobody that it has been closed.
	idleTick = 250 * time.Millisecond
)

// mustGo reports whether a connection may not be used again, however much it is needed.
func (s *Set[C]) mustGo(slot *Slot[C]) bool {
	switch {
	case s.poolClosed, !slot.Expires.IsZero() && time.Now().After(slot.Expires):
		return true
	case slot.origin == spare:
		return s.saturated(0)
	case slot.origin == standIn:
		size, _ := s.pool.Usage()
		return size == 1 || s.saturated(0) && s.forStatements() > 1
	}
	return false
}

// keepFor returns how long an idle connection is kept.
func (s *Set[C]) keepFor(slot *Slot[C]) time.Duration {
	keep := keepBorrowed
	if slot == s.next(Lock) && slot.origin != spare || slot == s.next(Pinned) && slot.origin == own && slot.use == Pinned {
		keep = keepLast
	} else if slot.origin == own {
		keep = keepExtra
	}
	return min(keep, cmp.Or(slot.maxIdle, keep), cmp.Or(slot.IdleLimit*3/4, keep))
}

// next returns the idle connection that a use would take, or nil.
func (s *Set[C]) next(use Use) *Slot[C] {
	if at := s.bestIdle(use, true); at >= 0 {
		return s.idle[at]
	}
	return nil
}

func (s *Set[C]) scheduleTick() {
	after := idleTick
	switch {
	case len(s.queue) > 0 || s.spares > 0:
		after = stall
	case len(s.idle) == 0:
		return
	}
	at := time.Now().Add(after)
	if !s.nextTick.IsZero() && s.nextTick.Before(at) {
		return
	}
	s.nextTick = at
	if s.timer == nil {
		s.timer = time.AfterFunc(after, s.tick)
	} else {
		s.timer.Reset(after)
	}
}

// tick closes what has been idle for too long, and helps those who have waited too long.
func (s *Set[C]) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nextTick, s.poolClosed = time.Time{}, s.pool.Closed()
	s.retire(func(slot *Slot[C]) bool { return s.mustGo(slot) || time.Since(slot.idleSince) >= s.keepFor(slot) })

	if slices.ContainsFunc(s.queue, s.isStalled) && s.maySpare() {
		s.addSpare()
	}
	if next := s.next(Lock); next != nil && next.origin == standIn && s.mayReplace() {
		s.open(false, false)
	}
	if s.isShutOut() {
		size, _ := s.pool.Usage()
		err := Starved(size)
		if !errors.Is(s.refusal, errors.ErrUnsupported) {
			err = fmt.Errorf("%w; opening one beside it failed: %s", err, s.refusal.Error())
		}
		s.fail(err, func(w *waiter[C]) bool { return s.hasNone(w) && time.Since(w.since) >= Starvation })
	}
	s.settle()
}

// mayReplace reports whether to try again for a connection of our own, in place of the pool's.
func (s *Set[C]) mayReplace() bool {
	return s.users > 0 && s.opening == 0 && s.count() < s.limit && time.Since(s.refused) >= Starvation
}

// isStalled gives a connection that is on its way time to arrive.
func (s *Set[C]) isStalled(w *waiter[C]) bool {
	waited := time.Since(w.since)
	return !w.use.isSession() && (waited >= redial || waited >= stall && s.opening == 0)
}

// retire closes the idle connections that match, in the background.
func (s *Set[C]) retire(match func(*Slot[C]) bool) {
	var retired []*Slot[C]
	for _, slot := range s.idle {
		if match(slot) {
			retired = append(retired, slot)
		}
	}
	for _, slot := range retired {
		s.idle = slices.DeleteFunc(s.idle, func(other *Slot[C]) bool { return other == slot })
		closed := s.countClosing(slot)
		s.tasks.Go(func(context.Context) {
			s.pool.Return(slot.Conn)
			s.mu.Lock()
			defer s.mu.Unlock()
			closed()
			s.settle()
		})
	}
}

// closeNow gives up the mutex meanwhile.
func (s *Set[C]) closeNow(slot *Slot[C]) {
	closed := s.countClosing(slot)
	s.mu.Unlock()
	s.pool.Return(slot.Conn)
	s.mu.Lock()
	closed()
}

func (s *Set[C]) countClosing(slot *Slot[C]) (closed func()) {
	if slot.origin == spare {
		return func() { s.spares-- }
	}
	s.closing++
	return func() { s.closing-- }
}
