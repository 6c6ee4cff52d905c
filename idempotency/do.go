package idempotency

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/leases"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/txn"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/strategies/uniquekey"
)

// claimGrace is how long a claim may go on after its caller has left.
const claimGrace = pause.Slow

type retryable struct {
	error
	// spent hides the mark from an enclosing Do, whose own effect may have happened.
	spent bool
}

func (r retryable) Unwrap() error { return r.error }

// Retryable marks an error from Do's function as one that had no effect, so the
// key is freed for a retry. The mark counts for one Do, not for another around it.
// Retryable returns nil for nil.
func Retryable(err error) error {
	if err == nil {
		return nil
	}
	return retryable{error: err}
}

// Do calls fn, which has an effect outside the database, at most once for the
// key. After a crash, a panic or an error, nobody knows whether the effect
// happened, and a retry gets [ErrUnknownOutcome]; but see [Retryable] and
// [WithRecovery].
//
// The result is stored even if ctx has ended. If it cannot be stored, Do returns
// it together with an error that wraps ErrUnknownOutcome.
func (g *Guard) Do(ctx context.Context, req Request, fn func(context.Context) ([]byte, error), opts ...Option) (Result, error) {
	return g.runWith(ctx, req, opts, caller{}, underLease(fn))
}

// underLease is Do's attempt.
func underLease(fn func(context.Context) ([]byte, error)) attempt {
	return func(ctx context.Context, c *call) ([]byte, *row, error) { return c.do(ctx, fn) }
}

func (c *call) do(ctx context.Context, fn func(context.Context) ([]byte, error)) (value []byte, other *row, err error) {
	var absent bool
	// Inside a transaction it looks first, as a replay must leave that free to start again.
	if around, _ := store.TxAround(ctx); around == nil && start.In(c.store.Dialect()) {
		p := &passage{call: c, claims: true}
		value, other, err = p.run(ctx, fn, func(ctx context.Context) (*row, error) { return c.begin(ctx, true) })
		if !errors.Is(err, errLockedOut) {
			return value, other, err
		}
		other = p.found
	}
	if other == nil {
		if other, absent, err = c.lookFirst(ctx); err != nil {
			return nil, nil, err
		}
	}
	if other != nil && other.state != running && !c.mayRetry(other) && !c.mayRecover(other) {
		return nil, other, nil
	}
	if err := txn.Aside(ctx, c.store); err != nil {
		return nil, nil, err
	}
	seen, existed := cmp.Or(other, uncommitted), other != nil
	value, other, err = (&passage{call: c}).run(ctx, fn, func(ctx context.Context) (*row, error) {
		if !existed && !absent {
			if other, err := c.peek(ctx); err != nil || other == uncommitted {
				return other, err
			}
		}
		other, err := c.begin(ctx, existed)
		if !existed && err == nil && (c.mayRetry(other) || c.mayRecover(other)) { // it has come and failed since the read
			return c.begin(ctx, true)
		}
		return other, err
	})
	if errors.Is(err, errLockedOut) {
		return nil, &row{hash: seen.hash, state: running}, nil
	}
	return value, other, err
}

// run calls fn under the key's lease. It first calls claim, unless the claim came with the lease.
func (p *passage) run(ctx context.Context, fn func(context.Context) ([]byte, error), claim func(context.Context) (*row, error)) (value []byte, other *row, err error) {
	err = p.locked(leases.WithRider(ctx, p.lockKey(), p), func(ctx context.Context) (err error) {
		if !p.claimed {
			other, err = claim(ctx)
			if other != nil || err != nil {
				return err
			}
			p.noteClaim()
		}
		value, err = p.execute(leases.WithRider(ctx, p.lockKey(), nil), fn)
		return err
	})
	if failure := p.end(ctx); failure != nil {
		return value, nil, notRecorded(failure)
	}
	return value, other, err
}

func notRecorded(cause error) error {
	return fmt.Errorf("%w: the work succeeded, but its result was not stored: %w", ErrUnknownOutcome, cause)
}

func (c *call) lockKey() string { return "sqllock:request:" + c.id() }

var errLockedOut = errors.New("sqllock: the key's lock is held")

// locked holds the key's lock, the sign of life of a running row. A loss is not
// reported: what matters afterwards is who owns the row.
func (c *call) locked(ctx context.Context, fn func(context.Context) error) error {
	return c.holding(ctx, c.lockKey(), fn)
}

func (c *call) holding(ctx context.Context, key string, fn func(context.Context) error) (err error) {
	locker, err := c.openLocker()
	if err != nil {
		return err
	}
	ran := false
	lockErr := locker.TryDo(ctx, key, func(inner context.Context) error {
		// The work must find the caller's own lease in its context, not ours.
		ran, err = true, fn(context.WithValue(inner, held.LeaseKey{}, held.LeaseOf(ctx)))
		return nil
	}, lock.WithTTL(c.config.ttl), lock.WithLogger(c.config.logger))
	switch {
	case ran:
		return err
	case errors.Is(lockErr, lock.ErrBusy):
		return errLockedOut
	}
	return lockErr
}

func (g *Guard) openLocker() (_ *lock.Locker, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.finished {
		return nil, errClosed
	}
	if g.locker == nil {
		g.locker, err = lock.New(uniquekey.New(store.Wrap[sqldb.DB](g.store)))
	}
	return g.locker, err
}

// begin claims the key, with its lock held.
func (c *call) begin(ctx context.Context, exists bool) (other *row, err error) {
	if exists {
		other, err = c.bury(ctx)
		again := c.mayRetry(other)
		if c.mayRecover(other) {
			other, err = c.recoverOutcome(ctx, other)
			again = c.repeatsUnknown(other)
		}
		if again {
			err = c.store.Quick(ctx, func(conn *store.Conn) error { return c.forget(ctx, conn, other.owner) })
		} else if other != nil {
			return other, err
		}
	}
	if err != nil {
		return nil, err
	}

	// A claim that is cut off may still commit. One that finishes is simply freed.
	claiming, cancel := pause.Lenient(ctx, claimGrace)
	defer cancel()
	err = c.store.Run(claiming, func(conn *store.Conn) (err error) {
		other, err = c.claim(claiming, conn, running)
		return err
	})
	switch {
	case store.Is(err, store.LockTimeout):
		return uncommitted, nil
	case store.Is(err, store.Broken): // the row may be there, and nothing has run
		c.freeLater()
	}
	if err != nil && claiming.Err() != nil {
		err = ctx.Err()
	}
	return other, err
}

// execute calls fn, and leaves its result to be stored as the lease is released.
func (p *passage) execute(ctx context.Context, fn func(context.Context) ([]byte, error)) (value []byte, err error) {
	if err := p.proceed(ctx); err != nil {
		return nil, err
	}
	p.starting()
	value, err = fn(p.attach(ctx)) // after a panic, the next caller finds the lock free and buries the row
	ctx = context.WithoutCancel(ctx)
	if mark, ok := errors.AsType[retryable](err); ok && !mark.spent {
		p.freeOrWarn(ctx)
		return nil, retryable{error: err, spent: true}
	}
	if err != nil {
		p.recordUnknown(ctx, err)
		return nil, err
	}
	if err := checkSize(value); err != nil {
		p.recordUnknown(ctx, err)
		return value, notRecorded(err)
	}
	p.keep(ctx, value)
	return value, nil
}

func (c *call) freeOrWarn(ctx context.Context) {
	if err := c.free(ctx); err != nil {
		c.config.log().Warn("sqllock: an idempotency key could not be freed, and its outcome will count as unknown", "error", err)
	}
}

// freeLater is for a claim that may have been made, and whose function has not been called.
func (c *call) freeLater() {
	c.tasks.Go(func(ctx context.Context) {
		_ = c.free(ctx)
		if pause.For(ctx, claimGrace) == nil {
			_ = c.free(ctx) // again, for one that had yet to commit
		}
	})
}

func (c *call) recordUnknown(ctx context.Context, cause error) {
	err := c.persist(ctx, func(ctx context.Context, conn *store.Conn) error { return c.abandon(ctx, conn, c.owner, cause.Error()) })
	if err != nil {
		c.config.log().Warn("sqllock: a failed request could not be recorded as unknown, which its next retry will do", "id", c.id(), "error", err)
	}
}

func (c *call) free(ctx context.Context) error {
	return c.persist(ctx, func(ctx context.Context, conn *store.Conn) error { return c.forget(ctx, conn, c.owner) })
}

func (c *call) record(ctx context.Context, result []byte) error {
	return c.persist(ctx, func(ctx context.Context, conn *store.Conn) error {
		if ours, err := c.conclude(ctx, conn, c.owner, result); ours || err != nil {
			return err
		}
		// A try whose answer was lost may have worked.
		r, err := readRow(ctx, conn, read, c.key)
		if err == nil && (r == nil || r.owner != c.owner || r.state != done || !bytes.Equal(r.result, result)) {
			return fmt.Errorf("%w: the key has since been settled or taken over", lock.ErrLost)
		}
		return err
	})
}

// persist goes on through an outage for one TTL.
func (c *call) persist(ctx context.Context, fn func(context.Context, *store.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, max(c.config.ttl, 5*time.Second))
	defer cancel()
	backoff := pause.InOutageWithin(c.config.ttl)
	for {
		err := c.store.Run(ctx, func(conn *store.Conn) error { return fn(ctx, conn) })
		if !store.Is(err, store.Broken) && !store.Is(err, store.LockTimeout) || backoff.Wait(ctx) != nil {
			return err
		}
	}
}
