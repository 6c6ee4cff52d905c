package ratelimit

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/pause"
)

// A line is the callers of Wait in this process that want one key.
type line struct {
	callers int           // under Limiter.mu
	front   chan struct{} // full while a caller is at the front, and may use turns
	turns   []time.Time   // reserved for the callers behind
}

// Wait returns when it is the caller's turn. Turns are evenly spaced, so that no period
// has more than n, and a key that has been idle saves none up. Callers in one process are
// served in order. They sleep until a turn is near, and do not poll.
//
// Wait returns an error if ctx ends first, or if the database cannot be reached.
func (l *Limiter) Wait(ctx context.Context, key string) error {
	waiting := l.join(key)
	leave := sync.OnceFunc(func() { l.leave(key, waiting) })
	defer leave()
	select {
	case waiting.front <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	turn, err := l.nextTurn(ctx, key, waiting)
	leave() // so that no second turn is reserved for it
	<-waiting.front
	if err != nil {
		return err
	}
	return pause.For(ctx, time.Until(turn))
}

func (l *Limiter) nextTurn(ctx context.Context, key string, waiting *line) (time.Time, error) {
	r := l.waiting
	// A turn that has gone by was for a caller that left, and using it late would crowd the next.
	waiting.turns = slices.DeleteFunc(waiting.turns, func(turn time.Time) bool { return time.Since(turn) > time.Millisecond })
	for len(waiting.turns) == 0 {
		l.mu.Lock()
		callers := int64(waiting.callers)
		l.mu.Unlock()
		c, err := l.claim(ctx, &l.waits, key, callers)
		if err != nil {
			return time.Time{}, err
		}
		first := time.Now().Add(c.debt) // counting from the reply is never early
		for i := range time.Duration(r.granted(c.debt, callers)) {
			waiting.turns = append(waiting.turns, first.Add(i*r.cost))
		}
		if len(waiting.turns) > 0 {
			break
		}
		// The jitter gives every process a chance at the next turn.
		if err := pause.For(ctx, c.debt-pause.Jitter(horizon)); err != nil {
			return time.Time{}, err
		}
	}
	turn := waiting.turns[0]
	waiting.turns = waiting.turns[1:]
	return turn, nil
}

func (l *Limiter) join(key string) *line {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.lines[key] == nil {
		l.lines[key] = &line{front: make(chan struct{}, 1)}
	}
	l.lines[key].callers++
	return l.lines[key]
}

func (l *Limiter) leave(key string, waiting *line) {
	l.mu.Lock()
	defer l.mu.Unlock()
	waiting.callers--
	if waiting.callers == 0 {
		delete(l.lines, key)
	}
}
