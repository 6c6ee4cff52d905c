// Package pgdb makes a handle on Postgres 14 or later.
package pgdb

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/sqldb"
)

// New returns a handle on a pool opened with pgx's stdlib driver or lib/pq.
func New(db *sql.DB, opts ...sqldb.Option) *sqldb.DB {
	b := store.FromSQL(db, stmt.Postgres, classify)
	b.Inspect = inspect
	if _, ok := db.Driver().(*stdlib.Driver); ok {
		b.Unprepared = pgx.QueryExecModeExec
	}
	return (*sqldb.DB)(store.New(db, b, opts))
}

// FromPool returns a handle on a native pgx pool.
func FromPool(pool *pgxpool.Pool, opts ...sqldb.Option) *sqldb.DB {
	return (*sqldb.DB)(store.New(pool, store.Backend{
		Dialect:    stmt.Postgres,
		Classify:   classify,
		Inspect:    inspect,
		Unprepared: pgx.QueryExecModeExec,
		// A *sql.DB runs a goroutine until closed, and a handle is never
		// closed, so each connection has a wrapper of its own.
		Borrow: func(ctx context.Context) (*sql.Conn, func(), error) {
			db := stdlib.OpenDBFromPool(pool)
			done := func() { _ = db.Close() }
			conn, err := db.Conn(ctx)
			if err != nil {
				done()
			}
			return conn, done, err
		},
		Usage: func() (int, int) {
			s := pool.Stat()
			return int(s.MaxConns()), int(s.AcquiredConns())
		},
	}, opts))
}

func classify(err error) store.Failure {
	var answer interface{ SQLState() string }
	if !errors.As(err, &answer) {
		return store.Broken
	}
	switch code := answer.SQLState(); code {
	case "40001", "40P01":
		return store.Conflict
	case "55P03":
		return store.LockTimeout
	case "42P01", "42703", "42883":
		return store.NoSchema
	case "25006":
		return store.ReadOnly
	case "25P03", "25P04", "53300":
		return store.Broken
	default:
		if strings.HasPrefix(code, "08") || strings.HasPrefix(code, "57P") {
			return store.Broken
		}
		return store.Rejected
	}
}
