package tasks

import (
	"context"
	"time"

	"github.com/sqllock/sqllock/internal/pause"
)

// step is for sqllocktest. It runs what is due as a passing instance
// would, so it is safe beside Run.
func (q *Queue) step(ctx context.Context) (next time.Time, err error) {
	q.mu.Lock()
	idle := len(q.handlers) == 0
	q.mu.Unlock()
	if idle {
		return next, nil
	}
	l, err := q.newLoop(ctx)
	if err != nil {
		return next, err
	}
	defer l.close()
	if err := l.poll(ctx); err != nil {
		return next, err
	}
	first := int64(never)
	for _, k := range l.kinds {
		if first = min(first, k.due, k.suspectDue); k.requested || l.othersRun {
			first = l.clock
		}
	}
	switch {
	case first == never:
		return next, nil
	case first > l.clock:
		return time.UnixMicro(first), nil
	case l.othersRun:
		_ = pause.For(ctx, pollGap)
	}
	for _, k := range l.kinds {
		if k.requested || l.firstDue(k) <= l.clock {
			err = l.serve(ctx, k)
			break
		}
	}
	for l.collect(); l.busy(); l.collect() { // without the grace period, which stopping would begin
		<-l.ended
	}
	l.crew.Stop(nil)
	l.drain()
	return time.UnixMicro(l.clock), err
}
