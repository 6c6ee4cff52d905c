package pgdb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/sqldb"
)

// Tx adapts a native pgx transaction.
func Tx(tx pgx.Tx) sqldb.Tx {
	if ours, ok := tx.(lent); ok {
		return ours.wrapper // by which a lock knows the transaction that it is taken in
	}
	return native{tx}
}

type native struct{ tx pgx.Tx }

func (n native) Commit() error { return n.tx.Commit(context.Background()) }

func (n native) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	tag, err := n.tx.Exec(ctx, query, args...)
	return driver.RowsAffected(tag.RowsAffected()), err
}

func (n native) QueryEach(ctx context.Context, query string, each func(store.Scan) error, args ...any) error {
	rows, err := n.tx.Query(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := each(rows.Scan); err != nil {
			return err
		}
	}
	return rows.Err()
}

// TxFrom returns, as a pgx.Tx, the transaction that sqllock began around ctx: in
// txlock.Do, fence.Do, an idempotent DoTx or TxMiddleware, AddTx or HandleTx.
// It reports false outside one. It also does if the driver is not pgx, and each
// statement of the result then fails with that cause.
//
// It is the same transaction as the *sql.Tx that those calls give, so use one of
// the two at a time. The call that began it ends it: Commit and Rollback only
// return an error.
func TxFrom(ctx context.Context) (tx pgx.Tx, ok bool) {
	ours, outside := store.TxAround(ctx)
	if ours == nil || outside {
		return nil, false
	}
	tx, ok = absent{err: pgx.ErrTxClosed}, true // unless it is still open
	ours.Bypass(func(wrapper *sql.Tx, batching store.Batching) (abort func()) {
		if c, onPgxpool := batching.(*batchConn); onPgxpool {
			tx, ok = &c.tx, c.tx.Tx != nil
		} else {
			tx, ok = store.Unwrap[driver.Tx, pgx.Tx](wrapper)
		}
		if !ok {
			tx = absent{err: errNotPgx}
			return nil
		}
		socket := store.Beneath(tx.Conn().PgConn().Conn())
		tx = lent{tx, wrapper}
		return func() { _ = socket.Close() }
	})
	return tx, ok
}

var errLent = errors.New("sqllock: the call that began this transaction ends it; return nil to commit, or an error to roll back")

// lent is a transaction that its user may not end.
type lent struct {
	pgx.Tx
	wrapper *sql.Tx
}

func (lent) Commit(context.Context) error   { return errLent }
func (lent) Rollback(context.Context) error { return errLent }
