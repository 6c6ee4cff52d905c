// Package reap deletes expired rows. Nothing is correct only because it has run.
package reap

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/background"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

// Interval is the default time between cleanups, across all instances.
const Interval = 30 * time.Second

// briefLength is how long a brief cleanup works on a backlog, before it leaves the rest to the next.
const briefLength = 200 * time.Millisecond

// shortLife is how long a short program lives. The first cleanup waits that long, to stay out of
// the way of start-up and of migrations, and a brief one gives up on a slow database after it.
func shortLife(s *store.Store) time.Duration { return cmp.Or(s.Options().ShortLife, time.Second) }

// Use is store.Use, with the handle's reaper running until leave is called. If that
// is before the reaper's first cleanup, leave makes a brief one.
func Use(s *store.Store) (leave func(context.Context)) {
	return s.Share("reaper", func() func(context.Context) {
		leave, group := s.Use(), background.New()
		var looked atomic.Bool
		if !s.Options().NoReaper {
			group.Go(func(ctx context.Context) {
				if pause.For(ctx, shortLife(s)) == nil {
					run(ctx, s, Interval, func() { looked.Store(true) })
				}
			})
		}
		return func(ctx context.Context) {
			group.Cancel()
			group.Close(ctx)
			if !looked.Load() && s.Due("reaping at close", Interval) {
				brief(ctx, s)
			}
			leave(ctx)
			s.Options().OnReap.Flush(ctx)
		}
	})
}

// AfterFirst is for the end of a call that may be the program's last act, with
// nothing to close. The first time on a handle, it makes a brief cleanup if one is due.
// The caller must hold no connection and no row lock.
func AfterFirst(ctx context.Context, s *store.Store) {
	if s.Due("reaping after the first call", math.MaxInt64/2) {
		brief(ctx, s)
		s.Options().OnReap.Settle()
	}
}

// brief makes a cleanup if one is due, while a caller waits. It logs no failure, since
// a program that only reads may lack the right to delete.
func brief(ctx context.Context, s *store.Store) {
	if s.Options().NoReaper {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, shortLife(s))
	defer cancel()
	p := newCleanup(s)
	p.stopAt = time.Now().Add(briefLength)
	_, _, _ = p.ifDue(ctx, Interval)
}

// Soon is for a call that writes rows with nothing open that could run a reaper,
// such as txlock's. At most once in an interval, it starts one cleanup in the background,
// which ends with the application's pool.
func Soon(s *store.Store) {
	if s.Options().NoReaper || !s.Due("reaper", Interval) {
		return
	}
	time.AfterFunc(shortLife(s), func() {
		p := newCleanup(s)
		p.turn.quick = s.Run // a statement on a shared connection is slow to stop
		if _, _, err := p.ifDue(context.Background(), Interval); !errors.Is(err, driver.ErrUnavailable) {
			report(s, err)
		}
	})
}

func report(s *store.Store, err error) {
	// Whoever uses the tables is told of these already.
	if err != nil && !errors.Is(err, store.ErrNoSchema) && !errors.Is(err, driver.ErrUnsupported) {
		s.Logger().Warn("sqllock: reaping failed", "error", err)
	}
}

// Run makes a cleanup whenever none has been made for interval, until ctx ends.
func Run(ctx context.Context, s *store.Store, interval time.Duration) {
	run(ctx, s, interval, func() {})
}

// run calls looked each time that it has made a cleanup, or seen that none is due.
func run(ctx context.Context, s *store.Store, interval time.Duration, looked func()) {
	for gap := interval; ; {
		p := newCleanup(s)
		_, wait, err := p.ifDue(ctx, gap)
		if ctx.Err() != nil {
			return
		}
		looked()
		report(s, err)
		// Rows that are made this fast would pile up for a whole interval.
		gap = interval
		if p.hurried {
			gap = interval / 10
		}
		if pause.For(ctx, min(wait, gap)+pause.Jitter(gap/10)) != nil {
			return
		}
	}
}

// IfDue makes a cleanup unless one is running or ended within interval. It returns
// the rows deleted by table, nil without a cleanup, and the time until the next is due.
func IfDue(ctx context.Context, s *store.Store, interval time.Duration) (deleted map[string]int64, wait time.Duration, err error) {
	return newCleanup(s).ifDue(ctx, interval)
}

func (p *cleanup) ifDue(ctx context.Context, interval time.Duration) (deleted map[string]int64, wait time.Duration, err error) {
	defer p.store.Use()(ctx)
	wait, err = p.turn.take(ctx, interval)
	if err != nil {
		return nil, interval, err
	}
	if wait > 0 {
		return nil, wait, nil
	}
	var backdate time.Duration
	defer func() { p.turn.end(ctx, backdate) }()
	p.now = p.turn.now()
	err = p.run(ctx)
	// A cleanup that is cut short stays due, so that short programs finish it between
	// them. One that timed out with nothing done would only delay each of them.
	if errors.Is(err, errOutOfTime) || errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) && len(p.deleted) > 0 {
		backdate = interval
	}
	return p.deleted, interval, err
}
