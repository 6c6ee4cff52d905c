package pgdb

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var errNotPgx = errors.New("sqllock: pgdb.TxFrom found a transaction that is not pgx's; in a test, give sqllocktest.On a Postgres database")

// absent stands for a transaction of another driver, so that code which is sure of pgx
// gets an error, and does not panic.
type absent struct{ pgx.Tx }

func (absent) Begin(context.Context) (pgx.Tx, error) { return nil, errNotPgx }
func (absent) Commit(context.Context) error          { return errNotPgx }
func (absent) Rollback(context.Context) error        { return errNotPgx }
func (absent) LargeObjects() pgx.LargeObjects        { return pgx.LargeObjects{} }
func (absent) Conn() *pgx.Conn                       { return nil }

func (absent) CopyFrom(context.Context, pgx.Identifier, []string, pgx.CopyFromSource) (int64, error) {
	return 0, errNotPgx
}

func (absent) Prepare(context.Context, string, string) (*pgconn.StatementDescription, error) {
	return nil, errNotPgx
}

func (absent) Exec(context.Context, string, ...any) (pgconn.CommandTag, error) {
	return pgconn.CommandTag{}, errNotPgx
}

func (absent) Query(context.Context, string, ...any) (pgx.Rows, error) { return noRows{}, errNotPgx }
func (absent) QueryRow(context.Context, string, ...any) pgx.Row        { return noRows{} }
func (absent) SendBatch(context.Context, *pgx.Batch) pgx.BatchResults  { return noResults{} }

// noRows has what is called on the rows of a query that has failed.
type noRows struct{ pgx.Rows }

func (noRows) Close()            {}
func (noRows) Err() error        { return errNotPgx }
func (noRows) Next() bool        { return false }
func (noRows) Scan(...any) error { return errNotPgx }

// noResults is the same for a batch.
type noResults struct{ pgx.BatchResults }

func (noResults) Exec() (pgconn.CommandTag, error) { return pgconn.CommandTag{}, errNotPgx }
func (noResults) Query() (pgx.Rows, error)         { return noRows{}, errNotPgx }
func (noResults) QueryRow() pgx.Row                { return noRows{} }
func (noResults) Close() error                     { return errNotPgx }
