// Package conns keeps the connections that sqllock's own statements run on. It knows no SQL.
//
// They are opened beside the application's pool, so nothing of ours waits for that.
// There are at most [Limit], and slow work never has the last of them. The pool lends
// one only if it can easily spare it, or if none of our own can be opened.
package conns

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/background"
)

// Limit is how many connections a set has by default, not counting pins.
const Limit = 4

// A Use is what a connection is taken for.
type Use int

// The uses.
const (
	Renewal Use = iota // it goes ahead of the queue
	Lock               // another short statement of a lock's
	Work               // any other statement
	Kept               // a session that only speeds things up, for as long as it is needed
	Pinned             // a session that holds locks; take a [Pin] first
	uses
)

// A Pool is the application's pool of connections of type C.
type Pool[C any] interface {
	// Usage returns the pool's size, zero if unlimited, and how much is in use.
	Usage() (size, inUse int)
	// Lifetimes returns how long a connection may last, and be idle. Zero is no limit.
	Lifetimes() (open, idle time.Duration)
	Closed() bool
	// Dial opens a connection like the pool's that does not count against it.
	Dial(ctx context.Context) (C, error)
	// Borrow waits for a connection of the pool.
	Borrow(ctx context.Context) (C, error)
	// Return gives back a connection from Borrow, or closes one from Dial.
	Return(C)
}

type origin int

const (
	own     origin = iota
	standIn        // from the pool, in place of one of our own
	spare          // from the pool, beyond the limit
)

// A Slot is a connection of a set.
type Slot[C any] struct {
	Conn C
	// Rested is how long it had been idle when it was taken. Doubted means that another
	// connection broke meanwhile.
	Rested  time.Duration
	Doubted bool
	// Expires is the end of its lifetime, or zero.
	Expires time.Time
	// IdleLimit, if set before Put, is when the server would end the idle session.
	IdleLimit time.Duration

	origin    origin
	use       Use // the latest
	idleSince time.Time
	maxIdle   time.Duration
}

// A Set is our connections beside one pool.
type Set[C any] struct {
	pool Pool[C]
	// LocksStall means that a statement of a lock's can wait for longer than a renewal
	// may, so one connection is kept for renewals alone. Set it before the first call.
	LocksStall bool

	mu    sync.Mutex
	limit int
	users int
	tasks *background.Group // replaced when the last user leaves
	queue []*waiter[C]
	idle  []*Slot[C] // newest last

	// A connection counts from before it is opened until it has been closed.
	busy             [uses]int // without spares
	opening, closing int
	insisting        int // of those opening, the ones that may turn to the pool
	spares           int

	refusal    error // of the last connection that was dialled
	refused    time.Time
	poolClosed bool
	timer      *time.Timer
	nextTick   time.Time
}

type waiter[C any] struct {
	use   Use
	since time.Time
	// ready is closed once it has left the queue with its answer.
	ready chan struct{}
	slot  *Slot[C]
	err   error
}

// New returns the set for a pool.
func New[C any](pool Pool[C]) *Set[C] {
	return &Set[C]{pool: pool, limit: Limit, tasks: background.New()}
}

// Raise makes the limit at least n, and returns it.
func (s *Set[C]) Raise(n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit = max(s.limit, n)
	return s.limit
}

// Open keeps connections open between uses until leave is called. When the last
// user leaves, the idle ones have all been closed.
func (s *Set[C]) Open() (leave func(context.Context)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users++
	return func(ctx context.Context) {
		s.mu.Lock()
		s.users--
		if s.users > 0 {
			s.mu.Unlock()
			return
		}
		s.settle()
		old := s.tasks
		s.tasks = background.New()
		s.mu.Unlock()
		old.Cancel()
		old.Close(ctx)
	}
}

// Take returns a connection, to be given to Put. The caller never opens one itself:
// that happens in the background, and it takes whichever is ready first.
func (s *Set[C]) Take(ctx context.Context, use Use) (*Slot[C], error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	w := &waiter[C]{use: use, since: time.Now(), ready: make(chan struct{})}
	s.mu.Lock()
	at := len(s.queue)
	if use == Renewal {
		at = 0
	}
	s.queue = slices.Insert(s.queue, at, w)
	s.settle()
	s.mu.Unlock()

	select {
	case <-w.ready:
		return w.slot, w.err
	case <-ctx.Done():
	}
	s.mu.Lock()
	s.queue = slices.DeleteFunc(s.queue, func(other *waiter[C]) bool { return other == w })
	s.mu.Unlock()
	if w.slot != nil {
		s.Put(w.slot, false)
	}
	return nil, ctx.Err()
}

// Put ends the use of a connection. One that is broken is never used again.
func (s *Set[C]) Put(slot *Slot[C], broken bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slot.origin != spare {
		s.busy[slot.use]--
	}
	slot.idleSince, slot.Doubted = time.Now(), false
	for _, other := range s.idle {
		other.Doubted = other.Doubted || broken
	}
	unused := s.users == 0 && len(s.queue) == 0
	if broken || unused || s.mustGo(slot) {
		s.closeNow(slot) // so that a caller with nothing to close leaves nothing behind
	} else {
		s.idle = append(s.idle, slot)
	}
	s.settle()
}

// The rest of this file is called with the mutex held.

// settle answers everyone who can be answered, opens connections for those who could
// use one, and closes those that nobody keeps.
func (s *Set[C]) settle() {
	planned := s.busy
	s.queue = slices.DeleteFunc(s.queue, func(w *waiter[C]) bool {
		admitted := s.admits(planned, w.use)
		w.slot = s.takeIdle(w.use, admitted)
		if admitted && (w.slot == nil || w.slot.origin != spare) {
			planned[w.use]++
		}
		if w.slot != nil {
			close(w.ready)
		}
		return w.slot != nil
	})
	if planned != s.busy {
		s.openFor(planned)
	}
	if s.users == 0 {
		s.retire(func(*Slot[C]) bool { return true })
	}
	s.scheduleTick()
}

// admits keeps one connection from all that is not a lock's, and one more from sessions.
func (s *Set[C]) admits(busy [uses]int, use Use) bool {
	slow, shared := busy[Work]+busy[Kept], s.limit
	if s.LocksStall {
		shared--
	}
	switch {
	case use == Pinned:
		return true
	case slow+busy[Renewal]+busy[Lock] >= s.limit:
		return false
	case use == Renewal:
		return true
	case slow+busy[Lock] >= shared, use == Kept && busy[Kept] >= shared-2:
		return false
	}
	return use == Lock || slow < shared-1
}

func (u Use) isSession() bool { return u >= Kept }

// fit says how well an idle connection suits a use. Zero is not at all. A session has
// an idle limit, so a change between that and statements costs a round trip.
func (s *Set[C]) fit(slot *Slot[C], use Use, admitted bool) int {
	switch {
	case slot.origin == spare && !use.isSession():
		return 1
	case slot.origin == spare, !admitted, use == Kept && slot.origin != own:
		return 0
	case use == Pinned && !slot.use.isSession() && s.setUpForStatements() == 1: // pins could take all that the server allows
		return 0
	case slot.origin == standIn:
		return 1
	case slot.use.isSession() == use.isSession():
		return 3
	case use == Kept && s.count() < s.limit: // it gets a new one
		return 0
	}
	return 2
}

// bestIdle returns the index of the newest connection that fits best, or -1.
func (s *Set[C]) bestIdle(use Use, admitted bool) int {
	best, bestFit := -1, 0
	for i, slot := range slices.Backward(s.idle) {
		if fit := s.fit(slot, use, admitted); fit > bestFit {
			best, bestFit = i, fit
		}
	}
	return best
}

func (s *Set[C]) takeIdle(use Use, admitted bool) *Slot[C] {
	best := s.bestIdle(use, admitted)
	if best < 0 {
		return nil
	}
	slot := s.idle[best]
	s.idle = slices.Delete(s.idle, best, best+1)
	slot.use, slot.Rested = use, time.Since(slot.idleSince)
	if slot.origin != spare {
		s.busy[use]++
	}
	return slot
}

// forStatements counts the open connections, spares aside, that a statement could have.
func (s *Set[C]) forStatements() int {
	n := s.busy[Renewal] + s.busy[Lock] + s.busy[Work]
	for _, slot := range s.idle {
		if slot.origin != spare {
			n++
		}
	}
	return n
}

// setUpForStatements leaves out the idle sessions, which any pin may take.
func (s *Set[C]) setUpForStatements() int {
	n := s.forStatements()
	for _, slot := range s.idle {
		if slot.origin != spare && slot.use.isSession() {
			n--
		}
	}
	return n
}

// count is what the limit applies to.
func (s *Set[C]) count() int { return s.forStatements() + s.busy[Kept] + s.opening + s.closing }
