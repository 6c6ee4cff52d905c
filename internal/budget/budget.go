// Package budget accounts for the connections that sqllock takes from an
// application's pool. It knows no SQL.
//
// A connection is taken for one of three purposes:
//
//   - [Budget.Share] is for a statement that never waits long. A few shared
//     connections serve all such statements, renewals first. While anyone has
//     called [Budget.Reserve], one of them stays out of the pool.
//   - [Budget.Pin] keeps a connection for as long as locks live in its session.
//     Pins always leave one connection to share and one to the application.
//   - [Budget.Take] is for other work, which waits for the pool as the
//     application does.
//
// Callers wait in one queue, and connections rest briefly in one idle list, so
// that a busy locker sets each up once. The application's own transactions can
// fill the pool and then wait for a lock, so a connection that a lease depends on
// is opened beside a pool that stays full.
package budget

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/background"
)

const (
	// linger is how long an idle connection is kept from the application.
	linger = 100 * time.Millisecond
	// lingerBeside is longer, as a connection beside the pool is kept from nobody.
	lingerBeside = 2 * time.Second
)

// A Pool is the application's pool of connections of type C.
type Pool[C any] interface {
	// Usage returns the pool's size, zero if unlimited, and how much is in use.
	Usage() (size, inUse int)
	// Borrow waits for a connection of the pool.
	Borrow(ctx context.Context) (C, error)
	// Dial opens a connection like the pool's that does not count against it.
	Dial(ctx context.Context) (C, error)
	// Return gives back a connection from Borrow, or closes one from Dial.
	Return(C)
}

// A Budget is sqllock's share of one pool.
type Budget[C any] struct {
	pool       Pool[C]
	lastBorrow atomic.Pointer[time.Time] // when the pool last gave us a connection

	mu       sync.Mutex
	users    int
	reserved int
	tasks    *background.Group // replaced when the last user leaves
	borrowed int               // connections out of the pool, or on their way
	beside   int               // connections beside the pool, from before Dial until after Return
	shared   int               // shared connections, idle or not
	opening  int               // shared connections on their way
	pins     map[*Pin[C]]struct{}
	queue    []*waiter[C] // in the order of service
	idle     []*Slot[C]   // newest last
	sweeping bool

	stuckSince, lastStuck time.Time // the first and the latest claim that ran out on a full pool
}

// A Slot is a connection that the budget counts.
type Slot[C any] struct {
	Conn C

	shared    bool // it was last taken by Share
	beside    bool // it is from Dial
	idleSince time.Time
}

// New returns the budget for a pool.
func New[C any](pool Pool[C]) *Budget[C] {
	return &Budget[C]{pool: pool, tasks: background.New(), pins: map[*Pin[C]]struct{}{}}
}

// Use lets connections linger until leave is called. When the last user leaves,
// they have all gone back to the application.
func (b *Budget[C]) Use() (leave func(context.Context)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.users++
	return func(ctx context.Context) {
		b.mu.Lock()
		if b.users--; b.users > 0 {
			b.mu.Unlock()
			return
		}
		b.retire(func(*Slot[C]) bool { return true })
		old := b.tasks
		b.tasks = background.New()
		b.mu.Unlock()
		old.Cancel()
		old.Close(ctx)
	}
}

// Take returns a connection for work that may take a while. Give it to Put.
func (b *Budget[C]) Take(ctx context.Context) (*Slot[C], error) { return b.take(ctx, false) }

// CanTake reports whether Take can be served without waiting for the pool.
func (b *Budget[C]) CanTake() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.canTake()
}

func (b *Budget[C]) canTake() bool {
	return !b.saturated() || slices.ContainsFunc(b.idle, func(s *Slot[C]) bool { return !s.beside && (!s.shared || len(b.idle) > 1) })
}

func (b *Budget[C]) take(ctx context.Context, mayBeBeside bool) (*Slot[C], error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b.mu.Lock()
	s := b.takeIdle(false, mayBeBeside)
	if s == nil {
		b.borrowed++
	}
	b.mu.Unlock()
	if s != nil {
		return s, nil
	}
	return b.open(ctx, func() bool { return mayBeBeside })
}

// Put ends the use of a connection. One that is broken is never used again.
func (b *Budget[C]) Put(s *Slot[C], broken bool) {
	b.mu.Lock()
	needed := s.shared && b.shared == 1 && (b.reserved > 0 || b.sharers() > 0)
	if !broken && (needed || b.users > 0 && (s.beside || b.mayLinger())) {
		s.idleSince = time.Now()
		b.idle = append(b.idle, s)
		b.serve()
		b.sweepSoon()
		b.mu.Unlock()
		return
	}
	b.forget(s)
	if broken {
		b.retire(func(s *Slot[C]) bool { return !s.shared }) // they have probably died too
	}
	if needed && b.opening == 0 {
		b.openShared() // queue for the pool before this connection's place in it comes free
	}
	b.serve() // with one fewer busy, a waiter may now take an idle one beside the pool
	b.mu.Unlock()
	b.close(s)
}

// close gives up a connection that the budget has forgotten.
func (b *Budget[C]) close(s *Slot[C]) {
	if b.pool.Return(s.Conn); s.beside {
		b.leaveBeside()
	}
}

// The rest of this file is called with the mutex held.

// crowded reports whether we, with extra more, leave the application no connection.
func (b *Budget[C]) crowded(extra int) bool {
	size, _ := b.pool.Usage()
	return size > 0 && b.borrowed+extra >= size
}

// mayLinger keeps no more than one idle connection from a pool that may have waiters.
func (b *Budget[C]) mayLinger() bool { return !b.crowded(0) && (len(b.idle) == 0 || !b.saturated()) }

// saturated reports whether borrowing would have to wait.
func (b *Budget[C]) saturated() bool {
	size, inUse := b.pool.Usage()
	return size > 0 && inUse >= size
}

// isReserved reports whether s is the shared connection that leases depend on.
func (b *Budget[C]) isReserved(s *Slot[C]) bool { return s.shared && b.shared == 1 && b.reserved > 0 }

// takeIdle prefers a connection that last served the same purpose, since a change
// of purpose can cost a change of its settings. One beside the pool goes only to a
// caller that could have opened it, since the next such caller would open another.
func (b *Budget[C]) takeIdle(shared, mayBeBeside bool) *Slot[C] {
	best := -1
	for i, s := range slices.Backward(b.idle) {
		if s.beside && !mayBeBeside {
			continue
		}
		if s.shared == shared {
			best = i
			break
		}
		if best < 0 && !b.isReserved(s) && (!shared || b.shared < maxShared) {
			best = i
		}
	}
	if best < 0 {
		return nil
	}
	s := b.idle[best]
	b.idle = slices.Delete(b.idle, best, best+1)
	b.setShared(s, shared)
	return s
}

func (b *Budget[C]) takeIdleShared() *Slot[C] {
	busy := b.shared
	for _, s := range b.idle {
		if s.shared {
			busy--
		}
	}
	return b.takeIdle(true, busy < maxSharedBeside)
}

func (b *Budget[C]) setShared(s *Slot[C], shared bool) {
	if s.shared {
		b.shared--
	}
	if s.shared = shared; shared {
		b.shared++
	}
}

func (b *Budget[C]) forget(s *Slot[C]) {
	if b.setShared(s, false); !s.beside {
		b.borrowed--
	}
}

// retire gives up the idle connections that match, except the reserved one.
func (b *Budget[C]) retire(match func(*Slot[C]) bool) {
	b.idle = slices.DeleteFunc(b.idle, func(s *Slot[C]) bool {
		if b.isReserved(s) || !match(s) {
			return false
		}
		b.forget(s)
		b.tasks.Go(func(context.Context) { b.close(s) })
		return true
	})
}

func (b *Budget[C]) sweepSoon() {
	if b.sweeping || len(b.idle) == 0 || len(b.idle) == 1 && b.isReserved(b.idle[0]) {
		return
	}
	b.sweeping = true
	time.AfterFunc(linger/2, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.sweeping = false
		b.retire(func(s *Slot[C]) bool {
			idle := time.Since(s.idleSince)
			return idle >= lingerBeside || idle >= linger && !s.beside
		})
		b.sweepSoon()
	})
}
