package hooks

import (
	"context"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/pause"
)

const (
	flushLimit  = pause.Stalled
	settleLimit = 50 * time.Millisecond
	// A wait in Settle that is longer than freeWait is repaid by repayFactor times
	// as long without one.
	freeWait    = time.Millisecond
	repayFactor = 100
)

// Flush waits until the events emitted so far have been delivered, for two seconds at
// most. It is for Close and the end of Run, after which the program may exit.
func (l List[T]) Flush(ctx context.Context) {
	g := l.group
	if g == nil {
		return
	}
	g.mu.Lock()
	pending := awaitable(maps.Keys(g.busy), flushLimit)
	g.mu.Unlock()
	await(ctx, pending, flushLimit)
}

// Settle is for the end of a user's own call, so that the effect of a quick hook can be
// read when the call returns. It waits 50 ms at most. Once slow hooks have used that
// up, it does not wait at all, so they take about a hundredth of a caller's time.
func (l List[T]) Settle() {
	if l.Empty() {
		return
	}
	g, start := l.group, time.Now()
	var pending []chan struct{}
	g.mu.Lock()
	if g.repaid.Sub(start) < repayFactor*settleLimit/2 {
		pending = awaitable(slices.Values(l.hooks), settleLimit)
	}
	g.mu.Unlock()
	if len(pending) == 0 {
		return
	}
	await(context.Background(), pending, settleLimit)
	if waited := time.Since(start); waited > freeWait {
		g.mu.Lock()
		defer g.mu.Unlock()
		// Callers that wait side by side must not run up a debt that outlasts the slow hook.
		debt := max(g.repaid.Sub(start), 0) + repayFactor*waited
		g.repaid = start.Add(min(debt, repayFactor*settleLimit))
	}
}

// awaitable returns the newest event of each busy hook, unless the hook has already
// spent limit on one event. It is called with the group's mutex held.
func awaitable[T any](hooks iter.Seq[*hook[T]], limit time.Duration) (pending []chan struct{}) {
	for h := range hooks {
		if h.last != nil && time.Since(h.called) < limit {
			pending = append(pending, h.last)
		}
	}
	return pending
}

func await(ctx context.Context, pending []chan struct{}, limit time.Duration) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for _, done := range pending {
		select {
		case <-done:
		case <-timer.C:
			return
		case <-ctx.Done():
			return
		}
	}
}
