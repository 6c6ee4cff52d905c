package store

import (
	"context"
	"database/sql"
)

// maxStale bounds the search for a live connection: after a server restart, each
// idle one in the pool fails once.
const maxStale = 100

// borrowLive gives connections to first until one answers it. first returns a
// connection on which it fails.
func (p *pool) borrowLive(ctx context.Context, first func(conn *sql.Conn, done func()) error) error {
	for stale := 0; ; stale++ {
		conn, done, err := p.Borrow(ctx)
		if err != nil {
			return p.explain(ctx, err)
		}
		if err = first(conn, done); !Is(err, Broken) || ctx.Err() != nil || stale == maxStale {
			return err
		}
	}
}

// BeginTx starts a transaction for the application's own work, with its own
// settings. done rolls it back unless it has ended, and returns the connection.
func (s *Store) BeginTx(ctx context.Context, level sql.IsolationLevel) (tx *sql.Tx, done func(), err error) {
	err = s.pool.borrowLive(ctx, func(conn *sql.Conn, after func()) (err error) {
		if tx, err = conn.BeginTx(ctx, &sql.TxOptions{Isolation: level}); err != nil {
			_ = conn.Close()
			after()
			return s.pool.explain(ctx, err)
		}
		done = func() { _ = tx.Rollback(); _ = conn.Close(); after() }
		return nil
	})
	return tx, done, err
}
