package scheduler

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/sqllock/sqllock/internal/fencerow"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/txn"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
)

var complete = statement("complete")

type executionKey struct{}

// Complete is called at the start of the transaction of a job that was added
// with [Transactional], and ctx is the job's context. It guards tx as
// fence.Guard does, and makes the tick's completion a part of it. If it returns
// an error, roll back and return the error. Once it has been called, the run
// succeeds if tx commits and not otherwise, whatever the job returns.
func Complete(ctx context.Context, tx sqldb.Tx) error {
	x, ok := ctx.Value(executionKey{}).(*execution)
	if !ok || !x.job.transactional {
		return errors.New("sqllock: scheduler.Complete needs the context of a job that was added with Transactional")
	}
	x.completed.Store(true)
	keys, err := fencerow.KeysOf(ctx)
	if err == nil {
		err = txn.LockIn(ctx, x.store, tx, keys, false)
	}
	if err == nil {
		err = x.completeIn(ctx, tx)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", txn.ErrInterrupted, err)
	}
	return nil
}

// completeIn makes the tick's completion a part of tx, which has been guarded.
func (x *execution) completeIn(ctx context.Context, tx sqldb.Tx) error {
	x.completed.Store(true)
	// If the process dies after the commit, this record is all that tells of the success.
	expires := x.entry.Start.Add(max(x.config.history, successLife)).UnixMicro()
	r, err := x.store.In(tx).Exec(ctx, complete, []byte(x.entry.key()), x.owner, expires)
	if err == nil && r.Rows == 0 {
		return fmt.Errorf("%w: the run is already recorded as over", lock.ErrLost)
	}
	return err
}

// inTransaction gives j the function fn, in a transaction that completes the tick.
func (s *Scheduler) inTransaction(j *job, fn func(context.Context, *sql.Tx, Run) error) *job {
	j.ourTx, j.transactional = true, true
	if fn == nil {
		return j
	}
	j.fn = func(ctx context.Context, run Run) error {
		x := ctx.Value(executionKey{}).(*execution)
		return txn.Call{
			Store: s.store,
			Kind:  txn.Job,
			Keys:  held.LeaseOf(ctx).Keys(),
			First: func(ctx context.Context, tx *sql.Tx) error { return x.completeIn(ctx, tx) },
			Func:  func(ctx context.Context, tx *sql.Tx) error { return fn(ctx, tx, run) },
		}.Run(ctx)
	}
	return j
}

// barrier returns once no earlier guarded transaction of the job's lock can commit.
func (s *Scheduler) barrier(lease context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(lease), s.ledger.ttl+s.ledger.patience())
	defer cancel()
	return fencerow.Barrier(ctx, s.store, held.Innermost(lease))
}
