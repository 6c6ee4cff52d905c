// Package background tracks background goroutines, so that Close leaves none.
package background

import (
	"context"
	"sync"

	"github.com/sqllock/sqllock/internal/pause"
)

// grace is how long Close lets clean-up go on, and then how long it waits for
// a cancelled task. A driver that ignores its context must not hang a shutdown.
const grace = pause.Stalled

// A Group is a set of goroutines. Unlike a WaitGroup, it may grow while it is
// being waited for.
type Group struct {
	ctx    context.Context
	cancel context.CancelFunc

	mu      sync.Mutex
	running int
	idle    chan struct{} // closed when running falls to zero; nil unless awaited
}

// New returns an empty group.
func New() *Group {
	g := &Group{}
	g.ctx, g.cancel = context.WithCancel(context.Background())
	return g
}

// Go runs fn with a context that Cancel and Close end.
func (g *Group) Go(fn func(ctx context.Context)) {
	g.mu.Lock()
	g.running++
	g.mu.Unlock()
	go func() {
		defer g.done()
		fn(g.ctx)
	}()
}

func (g *Group) done() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
	if g.running == 0 && g.idle != nil {
		close(g.idle)
		g.idle = nil
	}
}

// Cancel ends the context of every task, present and future.
func (g *Group) Cancel() { g.cancel() }

// Close gives the tasks a moment to finish, then cancels them.
func (g *Group) Close(ctx context.Context) {
	g.Wait(ctx)
	g.cancel()
	g.Wait(ctx)
}

// Wait gives the tasks a moment to finish.
func (g *Group) Wait(ctx context.Context) {
	g.mu.Lock()
	if g.running == 0 {
		g.mu.Unlock()
		return
	}
	if g.idle == nil {
		g.idle = make(chan struct{})
	}
	idle := g.idle
	g.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, grace)
	defer cancel()
	select {
	case <-idle:
	case <-ctx.Done():
	}
}
