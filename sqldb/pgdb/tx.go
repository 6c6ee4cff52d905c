package pgdb

import (
	"context"
	"database/sql"
	"database/sql/driver"

	"github.com/jackc/pgx/v5"

	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/sqldb"
)

// Tx adapts a native pgx transaction.
func Tx(tx pgx.Tx) sqldb.Tx { return native{tx} }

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
