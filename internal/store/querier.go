package store

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/lock/driver"
)

// A Querier runs statements: on a connection of ours, or in a caller's transaction.
type Querier interface {
	Exec(ctx context.Context, st *stmt.Statement, args ...any) (Result, error)
	// Query calls each for every row.
	Query(ctx context.Context, st *stmt.Statement, each func(Scan) error, args ...any) error
}

// Scan copies the columns of the current row.
type Scan func(dest ...any) error

// Into scans the one row of a result.
func Into(dest ...any) func(Scan) error {
	return func(scan Scan) error { return scan(dest...) }
}

// Collect appends the one column of each row to list.
func Collect[T any](list *[]T) func(Scan) error {
	return func(scan Scan) error {
		var v T
		err := scan(&v)
		*list = append(*list, v)
		return err
	}
}

// FirstMissing runs a statement that returns some of keys. It gives the index of
// the first that it does not return, or -1.
func FirstMissing(ctx context.Context, q Querier, st *stmt.Statement, keys []string) (int, error) {
	returned := map[string]bool{}
	err := q.Query(ctx, st, func(scan Scan) error {
		var key []byte
		err := scan(&key)
		returned[string(key)] = true
		return err
	}, stmt.Bytes(keys))
	return slices.IndexFunc(keys, func(key string) bool { return !returned[key] }), err
}

// A Result is what a statement reports.
type Result struct {
	// Rows counts changed rows or, with MySQL's clientFoundRows, matched ones.
	Rows int64
	// ID is the argument of MySQL's LAST_INSERT_ID.
	ID int64
}

func result(d dialect.Dialect, r sql.Result, err error) (Result, error) {
	if err != nil {
		return Result{}, err
	}
	var out Result
	out.Rows, err = r.RowsAffected()
	if err == nil && d.Has(dialect.InsertID) {
		out.ID, err = r.LastInsertId()
	}
	return out, err
}

func eachRow(rows *sql.Rows, err error, each func(Scan) error) error {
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

// Execer is the part of a caller's transaction that all of them have.
type Execer interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
}

// In runs statements in a caller's transaction.
func (s *Store) In(tx Execer) Querier {
	f := foreign{store: s, pool: s.pool, tx: bypassORM(tx), mayPrepare: s.KnownDirect(), mistake: s.mistake}
	if plain, ok := f.tx.(*sql.Tx); ok && f.mistake == nil {
		db := poolOf(plain)
		f.onOurPool = db != nil && db == s.pool.backend.DB
		if db != nil && !f.onOurPool {
			f.mistake = checkDriver(db)
		}
	}
	return f
}

// A SQLTx is a transaction of database/sql, or a wrapper of one.
type SQLTx interface {
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

// A NativeTx is a driver's own transaction, adapted by its database package.
type NativeTx interface {
	QueryEach(ctx context.Context, query string, each func(Scan) error, args ...any) error
}

type foreign struct {
	store      *Store
	pool       *pool
	tx         Execer
	mayPrepare bool
	onOurPool  bool            // tx is a *sql.Tx that is known to be from the handle's *sql.DB
	mistake    error           // why tx cannot be used at all
	onRows     func(*sql.Rows) // if set, it is shown the rows of each query
}

func (f foreign) Exec(ctx context.Context, st *stmt.Statement, args ...any) (Result, error) {
	if err := f.admit(ctx, st); err != nil {
		return Result{}, err
	}
	b := f.pool.bind(st, f.store.schema, args, f.mayPrepare)
	if b.halves != nil {
		return b.execHalves(ctx, f, st)
	}
	r, err := f.exec(f.pool.forDriver(ctx), b)
	if f.preparesAnyway(err) {
		f.mayPrepare = true
		return f.Exec(ctx, st, args...)
	}
	out, err := result(f.pool.backend.Dialect, r, err)
	return out, b.blameSize(ctx, f.pool.explain(ctx, err))
}

func (f foreign) exec(ctx context.Context, b bound) (sql.Result, error) {
	if prepared := f.prepared(ctx, b); prepared != nil {
		return prepared.ExecContext(ctx, b.values...)
	}
	return f.tx.ExecContext(ctx, b.text, b.values...)
}

func (f foreign) Query(ctx context.Context, st *stmt.Statement, each func(Scan) error, args ...any) error {
	if err := f.admit(ctx, st); err != nil {
		return err
	}
	b := f.pool.bind(st, f.store.schema, args, f.mayPrepare)
	if b.halves != nil {
		return b.queryHalves(ctx, f, st, each)
	}
	var err error
	switch tx := f.tx.(type) {
	case SQLTx:
		err = f.query(f.pool.forDriver(ctx), tx, b, each)
	case NativeTx:
		err = tx.QueryEach(f.pool.forDriver(ctx), b.text, each, b.values...)
	default:
		return fmt.Errorf("%w: the transaction, a %T, has no QueryContext method; pass the *sql.Tx inside it", errNoQueries, f.tx)
	}
	if f.preparesAnyway(err) {
		f.mayPrepare = true
		return f.Query(ctx, st, each, args...)
	}
	return b.blameSize(ctx, f.pool.explain(ctx, err))
}

func (f foreign) query(ctx context.Context, tx SQLTx, b bound, each func(Scan) error) (err error) {
	// database/sql reads the context from a goroutine that outlasts the call, and Gin reuses its own.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var rows *sql.Rows
	if prepared := f.prepared(ctx, b); prepared != nil {
		rows, err = prepared.QueryContext(ctx, b.values...)
	} else {
		rows, err = tx.QueryContext(ctx, b.text, b.values...)
	}
	if f.onRows != nil {
		f.onRows(rows)
	}
	return eachRow(rows, err, each)
}

// preparesAnyway reports whether a wrapper has prepared the statement itself. database/sql
// then counts our request not to as one argument too many, and has run nothing.
func (f foreign) preparesAnyway(err error) bool {
	return err != nil && !f.mayPrepare && f.pool.backend.Unprepared != nil && strings.Contains(err.Error(), "sql: expected ")
}

// prepared leaves out statements that need no preparing, and those of long lists, which seldom repeat.
func (f foreign) prepared(ctx context.Context, b bound) *sql.Stmt {
	if !f.onOurPool || len(b.values) == 0 || len(b.values) > maxPreparedArgs {
		return nil
	}
	return f.pool.preparedIn(ctx, f.tx.(*sql.Tx), b.text)
}

const maxPreparedArgs = 32

var errNoQueries = fmt.Errorf("%w", driver.ErrUnsupported)
