// Package work runs work that has come due, for the scheduler and for whatever else
// claims work in the database. It has what they share: bounded workers, stopping
// with grace, calling a user's function, and the rule for retries and crashes.
package work

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
)

const (
	// DefaultWorkers is enough for claims to share their commits.
	DefaultWorkers = 256
	// regainEvery is how often a worker that a refusal took away is given back.
	regainEvery = time.Second
)

// A Crew is the goroutines of one call to Run.
type Crew struct {
	// Stopping ends when nothing more may be started.
	Stopping context.Context
	// Working ends a grace period later, and asks running work to stop.
	Working context.Context

	stop    context.CancelCauseFunc
	end     context.CancelFunc
	running sync.WaitGroup
	failure atomic.Pointer[error] // the first
}

// NewCrew returns a crew that stops when ctx ends.
func NewCrew(ctx context.Context, grace time.Duration) *Crew {
	c := &Crew{}
	c.Stopping, c.stop = context.WithCancelCause(ctx)
	c.Working, c.end = Graced(c.Stopping, grace)
	return c
}

// Go runs fn in a goroutine that Wait waits for.
func (c *Crew) Go(fn func()) { c.running.Go(fn) }

// Stop ends Stopping. The first cause that is not nil is kept for Err.
func (c *Crew) Stop(cause error) {
	if cause != nil {
		c.failure.CompareAndSwap(nil, &cause)
	}
	c.stop(cause)
}

// Err returns the failure that the crew was stopped for, if any.
func (c *Crew) Err() error {
	if failure := c.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Wait stops the crew, and returns when its goroutines have.
func (c *Crew) Wait() {
	c.stop(nil)
	c.running.Wait()
	c.end()
}

// Graced returns a context with the values of ctx, which ends grace after ctx does.
func Graced(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	graced, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		_ = pause.For(graced, grace)
		cancel()
	})
	return graced, func() { stop(); cancel() }
}

// Workers bounds the work that runs at once. Work that holds a transaction has a
// lower bound too, since each takes a connection. One goroutine takes workers, and
// any gives them back.
type Workers struct {
	store             *store.Store
	limit             int
	busy, transacting atomic.Int64
	refusal           atomic.Pointer[refusal] // the latest
}

type refusal struct {
	at   time.Time
	left int // workers for transactions
}

// NewWorkers returns limit workers.
func NewWorkers(s *store.Store, limit int) *Workers { return &Workers{store: s, limit: limit} }

// Limit returns how many of one sort may run at once.
func (w *Workers) Limit(transactional bool) int {
	if transactional {
		return min(w.limit, w.store.Queues().Work.Limit())
	}
	return w.limit
}

// Free reports whether Take may be called.
func (w *Workers) Free(transactional bool) bool {
	return int(w.busy.Load()) < w.limit && (!transactional || int(w.transacting.Load()) < w.transactions())
}

// Refused says that a transaction could not be started. It halves the workers for
// transactions, for a while: if each worker's lock takes a connection too, a full set
// can use up the server's every time before one of them begins.
func (w *Workers) Refused() {
	w.refusal.Store(&refusal{time.Now(), max(w.transactions()/2, 1)})
}

func (w *Workers) transactions() int {
	if r := w.refusal.Load(); r != nil {
		return min(w.Limit(true), r.left+int(time.Since(r.at)/regainEvery))
	}
	return w.Limit(true)
}

// Take takes a worker until done is called.
func (w *Workers) Take(transactional bool) (done func()) {
	add := func(n int64) {
		w.busy.Add(n)
		if transactional {
			w.transacting.Add(n)
		}
	}
	add(1)
	return func() { add(-1) }
}
