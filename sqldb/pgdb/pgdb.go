// Package pgdb makes a handle on Postgres 15 or later.
package pgdb

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/sqldb"
)

// New returns a handle on a pool opened with pgx's stdlib driver or lib/pq. That
// includes a pool from stdlib.OpenDBFromPool, whose size is the pgxpool's.
func New(db *sql.DB, opts ...sqldb.Option) *sqldb.DB {
	if err := store.CheckPool(db, dialect.Postgres); err != nil {
		return store.Wrap[sqldb.DB](store.Mistaken(dialect.Postgres, err))
	}
	b := store.FromSQL(db, dialect.Postgres, classify)
	b.Advise, b.Inspect = advise, inspect
	if _, ok := store.DriverOf(db).(*stdlib.Driver); ok {
		b.Unprepared = pgx.QueryExecModeExec
	}
	if pool, ok := store.Unwrap[driver.Connector, *pgxpool.Pool](db); ok {
		if b.Unprepared != nil && db.Stats().MaxOpenConnections == 0 { // so the pgxpool sets every limit
			return store.Wrap[sqldb.DB](store.Of(FromPool(pool, opts...)).BeginThrough(b.Borrow))
		}
		own, ownClosed := b.Usage, b.Closed
		b.Dial, b.Lifetimes = dialBeside(pool), lifetimes(pool)
		b.Closed = func() bool { return ownClosed() || closed(pool) }
		b.Usage = func() (size, inUse int) {
			size, inUse = usage(pool)
			if ownSize, ownInUse := own(); ownSize > 0 && ownSize < size {
				return ownSize, ownSize - min(ownSize-ownInUse, size-inUse)
			}
			return size, inUse
		}
	}
	return store.Wrap[sqldb.DB](store.New(db, b, opts))
}

// FromPool returns a handle on a native pgx pool.
func FromPool(pool *pgxpool.Pool, opts ...sqldb.Option) *sqldb.DB {
	if pool == nil {
		return store.Wrap[sqldb.DB](store.Mistaken(dialect.Postgres, errors.New("sqllock: pgdb.FromPool was given a nil pool")))
	}
	return store.Wrap[sqldb.DB](store.New(pool, store.Backend{
		Dialect:    dialect.Postgres,
		Classify:   classify,
		Advise:     advise,
		Inspect:    inspect,
		Unprepared: pgx.QueryExecModeExec,
		Borrow:     borrowFrom(pool),
		Dial:       dialBeside(pool),
		Lifetimes:  lifetimes(pool),
		Usage:      func() (int, int) { return usage(pool) },
		Closed:     func() bool { return closed(pool) },
	}, opts))
}

func usage(pool *pgxpool.Pool) (size, inUse int) {
	s := pool.Stat()
	return int(s.MaxConns()), int(s.AcquiredConns())
}

// closed is true from the start of Close, which waits for the connections that we have.
func closed(pool *pgxpool.Pool) bool {
	select {
	case <-store.Named[chan struct{}](pool, "closeChan"):
		return true
	default:
		return false
	}
}

// dialBeside connects through a pool of one, so that the application's hooks run.
func dialBeside(pool *pgxpool.Pool) store.Source {
	return func(ctx context.Context) (*sql.Conn, func(), error) {
		own, err := poolOfOne(ctx, pool.Config())
		if err != nil {
			return nil, nil, err
		}
		conn, done, err := borrowFrom(own)(ctx)
		if err != nil {
			own.Close()
			return nil, nil, err
		}
		return conn, func() { done(); closeSoon(own) }, nil
	}
}

// closeSoon does not wait for a link that has gone silent, which pgx gives 15 seconds.
func closeSoon(pool *pgxpool.Pool) {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		pool.Close()
	}()
	select {
	case <-closed:
	case <-time.After(100 * time.Millisecond):
	}
}

func poolOfOne(ctx context.Context, config *pgxpool.Config) (*pgxpool.Pool, error) {
	if opts := config.New2Options; opts != nil { // NewWithConfig would panic
		opts.MaxConns, opts.MinConns, opts.MinIdleConns = 1, new(int32), new(int32)
		return pgxpool.New2(ctx, config.ConnString(), *opts)
	}
	config.MaxConns, config.MinConns, config.MinIdleConns = 1, 0, 0
	return pgxpool.NewWithConfig(ctx, config)
}

func lifetimes(pool *pgxpool.Pool) func() (open, idle time.Duration) {
	return func() (time.Duration, time.Duration) {
		config := pool.Config()
		return config.MaxConnLifetime, config.MaxConnIdleTime
	}
}

var wrongLogin = regexp.MustCompile(`authentication failed|no such (user|database)`)

// A sqlState is the server's answer, from any driver.
type sqlState interface{ SQLState() string }

func classify(err error) store.Failure {
	if errors.Is(err, pgx.ErrTxCommitRollback) || errors.Is(err, pgx.ErrTxClosed) || lacksArguments(err) {
		return store.Rejected
	}
	var answer sqlState
	if !errors.As(err, &answer) {
		return store.Broken
	}
	switch code := answer.SQLState(); code {
	case "40001":
		return store.Stale
	case "40P01":
		return store.Conflict
	case "55P03":
		return store.LockTimeout
	case "42P01", "42703", "42883", "3F000":
		return store.NoSchema
	case "25006":
		return store.ReadOnly
	case "28000", "28P01", "3D000":
		return store.Denied
	case "42501": // a missing right, which may be the one to connect
		if _, atLogin := errors.AsType[*pgconn.ConnectError](err); atLogin {
			return store.Denied
		}
		return store.Rejected
	case "08P01": // PgBouncer's one code for every refusal
		if wrongLogin.MatchString(err.Error()) {
			return store.Denied
		}
		return store.Broken
	case "25P03", "25P04", "53300":
		return store.Broken
	default:
		if strings.HasPrefix(code, "08") || strings.HasPrefix(code, "57P") {
			return store.Broken
		}
		return store.Rejected
	}
}
