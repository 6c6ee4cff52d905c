package idempotency

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"strings"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/txn"
	"github.com/sqllock/sqllock/sqldb"
)

// peekTimeout keeps DoIn from waiting for a second connection while it holds one.
const peekTimeout = 250 * time.Millisecond

// errDuplicate rolls back a transaction that has found another's row.
var errDuplicate = errors.New("sqllock: the key has been claimed")

// TxFrom returns the transaction of [Guard.TxMiddleware] or [Guard.DoTx].
func TxFrom(ctx context.Context) (*sql.Tx, bool) { return txn.From(ctx, txn.Request) }

// DoTx calls fn in a transaction, and commits its writes together with the key
// and the result. An error, a panic or a crash leaves nothing behind, so a retry
// is always safe: it runs afresh, or is given the stored result.
//
// fn may be called more than once. After a deadlock, a serialization failure, a stale
// snapshot or a long wait for a lock, the transaction is rolled back and starts again.
// So fn should only write to it. For any other effect use [Guard.Do] or sqllock.Outside
// with fn's context, after which fn is not called again.
//
// If the host freezes or vanishes, the first retry after one TTL ends its
// transaction. One that is only slow is left alone.
func (g *Guard) DoTx(ctx context.Context, req Request, fn func(context.Context, *sql.Tx) ([]byte, error), opts ...Option) (Result, error) {
	return g.runWith(ctx, req, opts, caller{}, inTransaction(fn))
}

// inTransaction is DoTx's attempt.
func inTransaction(fn func(context.Context, *sql.Tx) ([]byte, error)) attempt {
	return func(ctx context.Context, c *call) (value []byte, other *row, err error) {
		backoff := pause.AfterRace()
		for {
			other, err = c.peek(ctx)
			if err == nil && (other == nil || c.mayRetry(other)) {
				value, other, err = c.inNewTransaction(ctx, fn)
			}
			if err != nil || !other.leftRunning() {
				return value, other, err
			}
			other, err = c.inquire(ctx, other)
			if err != nil || other != nil && !c.mayRetry(other) {
				return nil, other, err
			}
			if err := backoff.Wait(ctx); err != nil {
				return nil, nil, err
			}
		}
	}
}

func (c *call) inNewTransaction(ctx context.Context, fn func(context.Context, *sql.Tx) ([]byte, error)) (value []byte, other *row, err error) {
	stop := func() {}
	defer func() { stop() }() // after the commit, which can be slow too
	run := txn.Call{Store: c.store, Kind: txn.Request, Isolation: c.config.isolation, Discard: c.discard}
	run.First = func(ctx context.Context, tx *sql.Tx) (err error) {
		other, err = c.claimIn(ctx, c.store.In(tx))
		if store.Is(err, store.LockTimeout) {
			other = uncommitted
		}
		if other != nil {
			return errDuplicate
		}
		return err
	}
	returned := false // the function, with a result
	run.Func = func(ctx context.Context, tx *sql.Tx) (err error) {
		stop()
		stop = c.showLife()
		value, err = c.executeIn(ctx, c.store.In(tx), func(ctx context.Context) ([]byte, error) { return fn(ctx, tx) })
		returned = err == nil
		return err
	}
	err = run.Run(ctx)
	switch {
	case errors.Is(err, errDuplicate):
		return nil, other, nil
	case err != nil && returned && ctx.Err() == nil:
		return nil, nil, explainEnd(err)
	case err != nil:
		return nil, nil, err
	}
	return value, nil, nil
}

func (c *call) discard() {
	c.discarded = time.Now()
	if c.discarding != nil {
		c.discarding()
	}
}

// DoIn is DoTx inside a transaction of the caller's, which fn writes through.
// Call it before the transaction writes. Commit after a nil error, and roll
// back after any other; only then is the result final.
func (g *Guard) DoIn(ctx context.Context, tx sqldb.Tx, req Request, fn func(context.Context) ([]byte, error), opts ...Option) (Result, error) {
	inquired := false
	return g.runWith(ctx, req, opts, caller{foreign: true}, func(ctx context.Context, c *call) (value []byte, other *row, err error) {
		defer func() {
			if other.leftRunning() && !inquired {
				inquired = true
				c.inquireLater(other)
			}
		}()
		if c.store.Dialect().Has(dialect.DirtyReads) {
			peek, cancel := context.WithTimeout(ctx, peekTimeout)
			defer cancel()
			if other, err := c.peek(peek); err == nil && other != nil && !c.mayRetry(other) {
				return nil, other, nil
			}
		}
		other, err = c.claimIn(ctx, c.store.In(tx))
		if other != nil || err != nil {
			return nil, other, err
		}
		value, err = c.executeIn(ctx, c.store.In(tx), fn)
		return value, nil, err
	})
}

// later does something for the next retry, as it may have to wait for the caller's
// transaction to end.
func (c *call) later(fn func(context.Context)) {
	c.calls.Go(func() {
		ctx, cancel := context.WithTimeout(context.Background(), c.config.ttl)
		defer cancel()
		fn(ctx)
	})
}

// claimIn claims the key as unknown, which is the truth if the transaction is
// committed before the result is in it.
func (c *call) claimIn(ctx context.Context, q store.Querier) (other *row, err error) {
	other, err = c.claim(ctx, q, unknown)
	if !c.mayRetry(other) {
		return other, err
	}
	if err := c.forget(ctx, q, other.owner); err != nil {
		return nil, err
	}
	return c.claim(ctx, q, unknown)
}

// executeIn calls fn, and stores its result in the transaction that has claimed the key.
func (c *call) executeIn(ctx context.Context, q store.Querier, fn func(context.Context) ([]byte, error)) ([]byte, error) {
	c.starting()
	value, err := fn(c.attach(ctx))
	if err = cmp.Or(err, checkSize(value)); err != nil {
		return nil, err
	}
	if !c.foreign && txn.WithCommit(ctx, concludeIn, c.key[:], c.owner, value, c.config.retention.Microseconds()) {
		return value, nil
	}
	switch ours, err := c.concludeIn(ctx, q, value); {
	case err != nil:
		return nil, explainEnd(err)
	case !ours: // InnoDB carries on in autocommit after it has rolled back a deadlock's victim
		return nil, errEndedEarly
	}
	return value, nil
}

var errEndedEarly = errors.New("sqllock: the transaction ended before the result was stored; the function must not end it, nor hide an error that did")

// explainEnd recognises the failure of conclude_in, and a transaction that the function has ended.
func explainEnd(err error) error {
	if errors.Is(err, sql.ErrTxDone) || strings.Contains(err.Error(), "the claim has gone: 0") {
		return errEndedEarly
	}
	return err
}
