package store

import (
	"context"
	"database/sql"
)

// BeginTx starts a transaction for the application's own work, with its own
// settings. done rolls it back unless it has ended, and returns the connection.
func (s *Store) BeginTx(ctx context.Context, level sql.IsolationLevel) (tx *sql.Tx, done func(), err error) {
	for stale := 0; ; stale++ {
		conn, after, err := s.pool.Borrow(ctx)
		if err != nil {
			return nil, nil, s.pool.explain(ctx, err)
		}
		if tx, err = conn.BeginTx(ctx, &sql.TxOptions{Isolation: level}); err == nil {
			return tx, func() { _ = tx.Rollback(); _ = conn.Close(); after() }, nil
		}
		_ = conn.Close()
		after()
		if err = s.pool.explain(ctx, err); !Is(err, Broken) || ctx.Err() != nil || stale == maxStale {
			return nil, nil, err
		}
	}
}
