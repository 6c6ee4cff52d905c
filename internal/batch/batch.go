// Package batch lets concurrent calls share a statement.
//
// Nothing is delayed to fill a batch: a batch is whatever queued while the
// last one was in flight.
package batch

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/background"
	"github.com/sqllock/sqllock/internal/pause"
)

const (
	maxSize = 256
	// stalled is how long a batch may be in flight before later calls overtake it.
	stalled = 100 * time.Millisecond
)

// A Batcher runs items in batches. Set its fields before the first call.
type Batcher[T any] struct {
	Tasks *background.Group
	// Run answers every call. Its context is no caller's: it lasts until the
	// latest deadline among them, so one caller cannot cancel the others.
	Run func(ctx context.Context, calls []*Call[T])
	// Undo, if set, is given each item that ran after its caller had left,
	// and with it the answer that nobody heard.
	Undo func(item T, err error)
	// Session, if set, is for batches on a connection that holds locks. They
	// never overtake each other, and each has this long whatever its callers'
	// deadlines, since a timeout costs the connection.
	Session time.Duration
	// Alone, if set, reports whether a caller that finds no batch in flight may
	// run its own, and cut it short. That spares two goroutine switches.
	Alone func(item T) bool

	mu     sync.Mutex
	queue  []*Call[T]
	leader uint64 // the flusher that owns the queue; zero if none
	serial uint64
	watch  *time.Timer
}

// A Call is one caller's item.
type Call[T any] struct {
	Item T

	b        *Batcher[T]
	deadline time.Time
	settled  atomic.Bool // by the answer or by the caller leaving, whichever is first
	answer   chan error
}

// Answer ends the call. It is called once.
func (c *Call[T]) Answer(err error) {
	if c.settled.CompareAndSwap(false, true) {
		c.answer <- err
	} else if c.b.Undo != nil {
		c.b.Undo(c.Item, err)
	}
}

// Answer gives all the calls one answer.
func Answer[T any](calls []*Call[T], err error) {
	for _, c := range calls {
		c.Answer(err)
	}
}

// Do returns the answer for item, or the context's error. The item runs either
// way, and the caller may not touch it after leaving.
func (b *Batcher[T]) Do(ctx context.Context, item T) error {
	c := &Call[T]{Item: item, b: b, answer: make(chan error, 1)}
	var ok bool
	c.deadline, ok = ctx.Deadline()
	if !ok {
		c.deadline = time.Now().Add(pause.Hung)
	}

	b.mu.Lock()
	if b.leader == 0 && b.Alone != nil && b.Alone(item) {
		return b.runAlone(ctx, c)
	}
	b.queue = append(b.queue, c)
	if b.leader == 0 {
		b.lead()
	} else if len(b.queue) == 1 {
		b.watchLeader()
	}
	b.mu.Unlock()

	select {
	case err := <-c.answer:
		return err
	case <-ctx.Done():
		if c.settled.CompareAndSwap(false, true) {
			return ctx.Err()
		}
		return <-c.answer
	}
}

// runAlone is entered with the mutex held. A cancellation costs a connection, so
// it reaches the statement only if that has stalled.
func (b *Batcher[T]) runAlone(caller context.Context, c *Call[T]) error {
	b.serial++
	id := b.serial
	b.leader = id
	b.mu.Unlock()

	ctx, cancel := pause.Lenient(caller, stalled)
	if deadline, ok := caller.Deadline(); ok && (b.Session == 0 || time.Until(deadline) <= b.Session) {
		b.Run(ctx, []*Call[T]{c}) // the caller's deadline is limit enough
	} else {
		b.flush(ctx, []*Call[T]{c})
	}
	err := <-c.answer
	if err != nil && caller.Err() != nil && ctx.Err() != nil {
		err = caller.Err()
	}
	cancel()

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.leader == id {
		b.leader = 0
		if len(b.queue) > 0 {
			b.lead()
		}
	}
	return err
}

// lead hands the queue to a new flusher.
func (b *Batcher[T]) lead() {
	b.serial++
	id := b.serial
	b.leader = id
	b.Tasks.Go(func(ctx context.Context) {
		for calls := b.next(id); calls != nil; calls = b.next(id) {
			b.flush(ctx, calls)
		}
	})
}

func (b *Batcher[T]) watchLeader() {
	switch {
	case b.Session > 0:
	case b.watch != nil:
		b.watch.Reset(stalled)
	default:
		b.watch = time.AfterFunc(stalled, func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			if len(b.queue) > 0 {
				b.lead()
			}
		})
	}
}

func (b *Batcher[T]) next(id uint64) []*Call[T] {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.leader != id {
		return nil
	}
	calls := b.queue
	b.queue = nil
	switch {
	case len(calls) == 0:
		b.leader = 0
	case len(calls) > maxSize:
		calls, b.queue = calls[:maxSize:maxSize], calls[maxSize:]
		b.watchLeader()
	case b.watch != nil:
		b.watch.Stop()
	}
	return calls
}

func (b *Batcher[T]) flush(ctx context.Context, calls []*Call[T]) {
	latest := time.Now().Add(b.Session)
	for _, c := range calls {
		if b.Session == 0 && c.deadline.After(latest) {
			latest = c.deadline
		}
	}
	// The margin lets a caller meet its own deadline, not the batch's.
	ctx, cancel := context.WithDeadline(ctx, latest.Add(stalled))
	defer cancel()
	b.Run(ctx, calls)
}
