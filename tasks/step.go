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
	if l.othersRun {
		_ = pause.For(ctx, pollGap)
	}
	first := int64(never)
	for _, n := range lanesOf(l.all) {
		if n.requested || l.firstDue(n) <= l.clock {
			err = l.serve(ctx, n)
			if err != nil || n.progressed {
				first = l.clock
				break
			}
		}
		if !n.paused {
			first = min(first, l.firstDue(n))
		}
	}
	if l.othersRun {
		first = l.clock
	}
	l.collect()
	for l.busy() { // without the grace period, which stopping would begin
		<-l.ended
		l.collect()
	}
	l.crew.Stop(nil)
	l.drain()
	if first == never {
		return next, err
	}
	return time.UnixMicro(max(first, l.clock)), err
}
