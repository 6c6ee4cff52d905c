package store

import (
	"context"
	"time"

	"github.com/sqllock/sqllock/internal/conns"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/pause"
)

const (
	// maxStale bounds the search for a live connection: after a server restart,
	// each idle one fails once.
	maxStale = 100
	// maxBroken bounds how often a function is called again on another connection.
	maxBroken = 4
	// sharedGrace is how long a short statement goes on after its caller has left.
	// Stopping a statement destroys the connection, so that is kept for one that no
	// longer answers.
	sharedGrace = pause.Slow
)

type slot = conns.Slot[*Conn]

// Run calls fn on one of our connections. It calls fn again after a conflict or a
// broken connection, so fn must be safe to repeat after taking effect.
func (s *Store) Run(ctx context.Context, fn func(*Conn) error) error {
	return s.retry(ctx, conns.Work, false, fn)
}

// A Runner is Run, or one of its kinds below.
type Runner func(context.Context, func(*Conn) error) error

// Quick is Run for statements that never wait long. Once fn has started, ending ctx
// stops it only if it stalls, so it may still succeed.
func (s *Store) Quick(ctx context.Context, fn func(*Conn) error) error {
	return s.retry(ctx, conns.Work, true, fn)
}

// Vital is Quick for a lock's statements, which may have the last connection.
func (s *Store) Vital(ctx context.Context, fn func(*Conn) error) error {
	return s.retry(ctx, conns.Lock, true, fn)
}

// Urgent is Vital ahead of the queue, for renewals.
func (s *Store) Urgent(ctx context.Context, fn func(*Conn) error) error {
	return s.retry(ctx, conns.Renewal, true, fn)
}

func (s *Store) retry(ctx context.Context, use conns.Use, short bool, fn func(*Conn) error) error {
	backoff := pause.AfterRace()
	if s.Dialect().Has(dialect.SingleWriter) && use == conns.Renewal {
		backoff.Max = time.Millisecond // there is no queue for the write lock, so renewals ask most often
	}
	for broken := 0; ; {
		taken, err := s.live(ctx, short, s.taking(use))
		if err != nil {
			return err
		}
		err = taken.Conn.within(ctx, short, func(c *Conn) error {
			if err := s.enter(ctx, c); err != nil {
				return err
			}
			return fn(c)
		})
		s.pool.put(taken)
		switch {
		case Is(err, Conflict):
			if backoff.Wait(ctx) != nil {
				return ctx.Err()
			}
		case Is(err, Broken) && ctx.Err() == nil && broken < maxBroken:
			broken++
		default:
			return err
		}
	}
}

func (s *Store) taking(use conns.Use) func(context.Context) (*slot, error) {
	return func(ctx context.Context) (*slot, error) { return s.pool.conns.Take(ctx, use) }
}

// live returns a connection that answers, and has the settings for this handle.
func (s *Store) live(ctx context.Context, short bool, take func(context.Context) (*slot, error)) (*slot, error) {
	if s.mistake != nil {
		return nil, s.mistake
	}
	for stale := 0; ; stale++ {
		taken, err := take(ctx)
		if err != nil {
			return nil, err
		}
		err = s.prepare(ctx, short, taken)
		if err == nil {
			return taken, nil
		}
		taken.Conn.Break()
		s.pool.put(taken)
		if !Is(err, Broken) || ctx.Err() != nil || stale == maxStale {
			return nil, err
		}
	}
}

func (s *Store) prepare(ctx context.Context, short bool, taken *slot) error {
	c := taken.Conn
	if err := c.confirm(ctx, taken); err != nil {
		return err
	}
	c.Direct = c.ownSession || s.options.SessionPooler && c.probed
	// A connection that is seldom used sheds the idle limit of a session that held locks.
	limited := c.idleLimit > 0 && taken.Rested > c.idleLimit/2
	if c.probed && (c.configured || !c.Direct) && !limited {
		return nil
	}
	return c.within(ctx, short, func(c *Conn) error { return c.setUp(ctx, s.options.SessionPooler) })
}

func (p *pool) put(s *slot) {
	s.IdleLimit = s.Conn.idleLimit
	p.conns.Put(s, s.Conn.broken)
}

// within calls fn. If it is short, its statements ignore the context that they are
// given, and last until sharedGrace after ctx has ended.
func (c *Conn) within(ctx context.Context, short bool, fn func(*Conn) error) error {
	if !short {
		return fn(c)
	}
	lenient, cancel := pause.Lenient(ctx, sharedGrace)
	c.sharedCtx = lenient
	defer func() { c.sharedCtx = nil; cancel() }()
	err := fn(c)
	if err != nil && lenient.Err() != nil {
		return failure{Broken, ctx.Err()}
	}
	return err
}
