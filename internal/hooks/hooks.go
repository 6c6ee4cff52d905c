// Package hooks calls users' hooks so that one which blocks or panics loses only
// its own events.
//
// Each hook has a queue, and a goroutine while the queue is not empty. It gets its
// events one at a time and in order.
package hooks

import (
	"log/slog"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/pause"
)

const (
	// maxQueued is the most events that wait for one hook. Later ones are dropped.
	maxQueued = 1 << 16
	// maxBusy is the most hooks of single calls that run at once. Each call may bring
	// a new hook, so maxQueued alone would not bound their memory.
	maxBusy = 1 << 12
)

// A List is a set of hooks. The zero value is empty. A copy shares the hooks that the
// list has, and Add on the copy leaves the original as it was.
type List[T any] struct {
	hooks    []*hook[T]
	group    *group[T]
	forCalls bool
}

// A group is what a list and its copies share.
type group[T any] struct {
	mu         sync.Mutex // also guards the changing fields of every hook
	busy       map[*hook[T]]struct{}
	dropped    int
	dropLogged time.Time
	repaid     time.Time // see Settle
}

type hook[T any] struct {
	fn      func(T)
	forCall bool

	queue  []event[T]
	last   chan struct{} // the newest event's done
	called time.Time     // when fn was last called, or its goroutine was started
}

type event[T any] struct {
	value T
	log   *slog.Logger
	done  chan struct{}
}

// Add adds a hook. Unlike the other methods, it is not safe for concurrent use.
func (l *List[T]) Add(fn func(T)) {
	l.init()
	l.hooks = append(slices.Clip(l.hooks), &hook[T]{fn: fn, forCall: l.forCalls})
}

// Share ends the set-up of a list that single calls will copy and add to. Flush on
// the list then covers their hooks too.
func (l *List[T]) Share() {
	l.init()
	l.forCalls = true
}

func (l *List[T]) init() {
	if l.group == nil {
		l.group = &group[T]{busy: map[*hook[T]]struct{}{}}
	}
}

// Empty reports whether the list has no hooks.
func (l List[T]) Empty() bool { return len(l.hooks) == 0 }

// Emit queues value for each hook, and waits for none. Panics and dropped events go to log.
func (l List[T]) Emit(log *slog.Logger, value T) {
	for _, h := range l.hooks {
		if dropped := l.group.enqueue(h, event[T]{value, log, make(chan struct{})}); dropped > 0 {
			log.Warn("sqllock: a hook is too slow, and its events are being dropped", "dropped", dropped)
		}
	}
}

// enqueue returns how many events have been dropped so far, if it is time to log that.
func (g *group[T]) enqueue(h *hook[T], e event[T]) (dropped int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	_, busy := g.busy[h]
	if len(h.queue) >= maxQueued || !busy && h.forCall && len(g.busy) >= maxBusy {
		g.dropped++
		if time.Since(g.dropLogged) < pause.LogGap {
			return 0
		}
		g.dropLogged = time.Now()
		return g.dropped
	}
	h.queue, h.last = append(h.queue, e), e.done
	if !busy {
		g.busy[h], h.called = struct{}{}, time.Now()
		go g.deliver(h)
	}
	return 0
}

// deliver empties the hook's queue.
func (g *group[T]) deliver(h *hook[T]) {
	e, ok := g.next(h)
	defer func() {
		if !ok {
			return
		}
		if p := recover(); p != nil {
			e.log.Error("sqllock: a hook panicked", "panic", p, "stack", string(debug.Stack()))
		} else {
			e.log.Error("sqllock: a hook called runtime.Goexit", "stack", string(debug.Stack()))
		}
		close(e.done)
		go g.deliver(h) // Goexit cannot be stopped, so another goroutine carries on
	}()
	for ; ok; e, ok = g.next(h) {
		h.fn(e.value)
		close(e.done)
	}
}

// next takes the hook's oldest event, or else marks the hook idle.
func (g *group[T]) next(h *hook[T]) (e event[T], ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(h.queue) == 0 {
		h.queue, h.last = nil, nil
		delete(g.busy, h)
		return e, false
	}
	e, h.queue[0] = h.queue[0], e
	h.queue, h.called = h.queue[1:], time.Now()
	return e, true
}
