package store

import (
	"cmp"
	"context"
	"database/sql"
	"time"

	"github.com/sqllock/sqllock/internal/conns"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
)

// Batching is a driver's connection that sends BEGIN with the first statement, and can send
// others along with BEGIN and COMMIT. An error of one of those is the batch's.
type Batching interface {
	// WithBegin and WithCommit report whether the statement will be sent.
	WithBegin(text string, values []any) bool
	WithCommit(text string, values []any) bool
	// Flush sends BEGIN, unless that has been sent.
	Flush(ctx context.Context) error
}

// A Begun is a transaction on a connection with the application's own settings.
type Begun struct {
	*sql.Tx
	// Batching is nil if the driver sends each statement in turn.
	Batching Batching

	store *Store
	conn  *Conn
	ctx   context.Context
}

// BeginTx starts a transaction, which is rolled back if ctx ends. The caller must End it.
func (s *Store) BeginTx(ctx context.Context, level sql.IsolationLevel) (*Begun, error) {
	if s.mistake != nil {
		return nil, s.mistake
	}
	for stale := 0; ; stale++ {
		conn, err := s.pool.lend(ctx, s.borrow)
		if err != nil {
			return nil, err
		}
		b := &Begun{store: s, conn: conn, ctx: ctx}
		_ = conn.raw.Raw(func(driverConn any) error { b.Batching, _ = driverConn.(Batching); return nil })
		b.Tx, err = conn.raw.BeginTx(s.pool.forDriver(ctx), &sql.TxOptions{Isolation: level})
		if err == nil {
			return b, nil
		}
		conn.close()
		err = s.Explain(ctx, err)
		if !MayBeStale(ctx, err, stale) {
			return nil, err
		}
	}
}

// MayBeStale reports whether to try another connection after the first use of one has failed,
// and of so many before it.
func MayBeStale(ctx context.Context, err error, before int) bool {
	return Is(err, Broken) && ctx.Err() == nil && before < maxStale
}

// End rolls back unless the transaction has ended, and returns the connection.
func (b *Begun) End() {
	_ = b.Rollback()
	b.conn.broken = b.ctx.Err() != nil // a cancellation may still be on its way to the server
	b.conn.close()
}

// Flush makes sure that the server has begun the transaction.
func (b *Begun) Flush(ctx context.Context) error {
	if b.Batching == nil {
		return nil
	}
	var failure error
	// Raw keeps out the rollback that database/sql makes when the context ends.
	err := b.conn.raw.Raw(func(any) error { failure = b.Batching.Flush(b.store.pool.forDriver(ctx)); return nil })
	return b.store.Explain(ctx, cmp.Or(err, failure))
}

// WithBegin has a statement sent along with BEGIN, before any other has been. If it reports
// false, the caller must run it.
func (b *Begun) WithBegin(st *stmt.Statement, args ...any) bool {
	return b.mayBatch() && b.Batching.WithBegin(b.bind(st, args))
}

// WithCommit is WithBegin for COMMIT, which is not made if the statement fails.
func (b *Begun) WithCommit(st *stmt.Statement, args ...any) bool {
	return b.mayBatch() && b.Batching.WithCommit(b.bind(st, args))
}

// mayBatch is false until the tables have been found, which takes statements of its own.
func (b *Begun) mayBatch() bool {
	s := b.store
	return b.Batching != nil && s.badSchema == nil && (!s.followsSearchPath() || s.pool.ownPath.good.Load())
}

func (b *Begun) bind(st *stmt.Statement, args []any) (string, []any) {
	bound := b.store.pool.bind(st, b.store.schema, args, b.store.KnownDirect())
	return bound.text, bound.values
}

// lend waits for the application's pool, until that has been full and given us nothing
// for conns.Starvation. A pool that moves is only busy.
func (p *pool) lend(ctx context.Context, borrow Source) (*Conn, error) {
	waiting, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watch := time.AfterFunc(conns.Starvation, func() {
		for ; waiting.Err() == nil; _ = pause.For(waiting, closedPoll) {
			last := p.lastLoan.Load()
			if p.isFull() && (last == nil || time.Since(*last) >= conns.Starvation) {
				size, _ := p.Usage()
				cancel(conns.Starved(size))
			}
		}
	})
	defer watch.Stop()
	conn, err := p.connect(waiting, borrow)
	if err == nil {
		now := time.Now()
		p.lastLoan.Store(&now)
	} else if ctx.Err() == nil && waiting.Err() != nil {
		err = context.Cause(waiting)
	}
	return conn, err
}
