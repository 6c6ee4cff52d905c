package pgdb

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var errNotPgx = errors.New("sqllock: pgdb.TxFrom found a transaction that is not pgx's; in a test, give sqllocktest.On a Postgres database")

// absent stands for a transaction that has ended or is another driver's, so that code
// which is sure of it gets err, and does not panic.
type absent struct {
	pgx.Tx
	err error
}

func (n absent) Begin(context.Context) (pgx.Tx, error) { return nil, n.err }
func (n absent) Commit(context.Context) error          { return n.err }
func (n absent) Rollback(context.Context) error        { return n.err }
func (absent) LargeObjects() pgx.LargeObjects          { return pgx.LargeObjects{} }
func (absent) Conn() *pgx.Conn                         { return nil }

func (n absent) CopyFrom(context.Context, pgx.Identifier, []string, pgx.CopyFromSource) (int64, error) {
	return 0, n.err
}

func (n absent) Prepare(context.Context, string, string) (*pgconn.StatementDescription, error) {
	return nil, n.err
}

func (n absent) Exec(context.Context, string, ...any) (pgconn.CommandTag, error) {
	return pgconn.CommandTag{}, n.err
}

func (n absent) Query(context.Context, string, ...any) (pgx.Rows, error) {
	return noRows{err: n.err}, n.err
}
func (n absent) QueryRow(context.Context, string, ...any) pgx.Row       { return noRows{err: n.err} }
func (n absent) SendBatch(context.Context, *pgx.Batch) pgx.BatchResults { return noResults{err: n.err} }

// noRows has what is called on the rows of a query that has failed.
type noRows struct {
	pgx.Rows
	err error
}

func (noRows) Close()              {}
func (n noRows) Err() error        { return n.err }
func (noRows) Next() bool          { return false }
func (n noRows) Scan(...any) error { return n.err }

// noResults is the same for a batch.
type noResults struct {
	pgx.BatchResults
	err error
}

func (n noResults) Exec() (pgconn.CommandTag, error) { return pgconn.CommandTag{}, n.err }
func (n noResults) Query() (pgx.Rows, error)         { return noRows{err: n.err}, n.err }
func (n noResults) QueryRow() pgx.Row                { return noRows{err: n.err} }
func (n noResults) Close() error                     { return n.err }
