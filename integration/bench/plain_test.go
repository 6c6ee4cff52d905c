package bench

import (
	"crypto/rand"
	"database/sql"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
)

// The SQL that a team would write by hand, with no expiry check, renewal or
// clean-up. Postgres has native pgx, and MySQL statements prepared once.

var lastCreated atomic.Value

type try = func(key string) (release func() error, err error)

func plain(tg target.Target) contestant {
	return contestant{"plain " + tg.String(), func(b *testing.B) client {
		if tg.Kind.IsPostgres() {
			return polling(plainPostgres(b, tg))
		}
		return polling(plainMySQL(b, tg))
	}}
}

func busyUnless(won bool, err error) error {
	if err == nil && !won {
		return lock.ErrBusy
	}
	return err
}

func plainPostgres(b *testing.B, tg target.Target) try {
	pool, err := pgxpool.New(ctx, tg.ForQueries().Server.With("pool_max_conns", "16").URL())
	require.NoError(b, err)
	b.Cleanup(pool.Close)
	_, err = pool.Exec(ctx, "CREATE TABLE IF NOT EXISTS plain (k text PRIMARY KEY, owner text, expires timestamptz)")
	require.NoError(b, err)
	return map[string]try{
		"uniquekey": func(key string) (func() error, error) {
			owner := rand.Text()
			tag, err := pool.Exec(ctx, "INSERT INTO plain VALUES ($1, $2, now() + interval '30s') ON CONFLICT DO NOTHING", key, owner)
			return func() error {
				_, err := pool.Exec(ctx, "DELETE FROM plain WHERE k = $1 AND owner = $2", key, owner)
				return err
			}, busyUnless(tag.RowsAffected() == 1, err)
		},
		"advisory": func(key string) (func() error, error) {
			conn, err := pool.Acquire(ctx)
			if err != nil {
				return nil, err
			}
			var won bool
			if err = conn.QueryRow(ctx, "SELECT pg_try_advisory_lock(hashtextextended($1, 0))", key).Scan(&won); !won {
				conn.Release()
			}
			return func() error {
				defer conn.Release()
				return conn.QueryRow(ctx, "SELECT pg_advisory_unlock(hashtextextended($1, 0))", key).Scan(&won)
			}, busyUnless(won, err)
		},
		"forupdate": func(key string) (func() error, error) {
			if _, err := pool.Exec(ctx, "INSERT INTO plain (k) VALUES ($1) ON CONFLICT DO NOTHING", key); err != nil {
				return nil, err
			}
			tx, err := pool.Begin(ctx)
			if err != nil {
				return nil, err
			}
			tag, err := tx.Exec(ctx, "SELECT FROM plain WHERE k = $1 FOR UPDATE SKIP LOCKED", key)
			if tag.RowsAffected() == 0 {
				tx.Rollback(ctx)
			}
			return func() error { return tx.Rollback(ctx) }, busyUnless(tag.RowsAffected() == 1, err)
		},
	}[tg.Strategy]
}

func plainMySQL(b *testing.B, tg target.Target) try {
	c := connect(b, tg)
	c.MustExec(b, "CREATE TABLE IF NOT EXISTS plain (k VARBINARY(255) PRIMARY KEY, owner VARBINARY(32), expires DATETIME(6))")
	prepare := func(query string) *sql.Stmt {
		s, err := c.Prepare(query)
		require.NoError(b, err)
		return s
	}
	insert := prepare("INSERT IGNORE INTO plain VALUES (?, ?, UTC_TIMESTAMP(6) + INTERVAL 30 SECOND)")
	remove := prepare("DELETE FROM plain WHERE k = ? AND owner = ?")
	lockRow := prepare("SELECT 1 FROM plain WHERE k = ? FOR UPDATE SKIP LOCKED")
	// It deadlocks on a hot key.
	exec := func(s *sql.Stmt, args ...any) (sql.Result, error) {
		for {
			result, err := s.Exec(args...)
			if failure, ok := errors.AsType[*mysql.MySQLError](err); !ok || failure.Number != 1213 {
				return result, err
			}
		}
	}

	// database/sql cannot use a prepared statement on a held connection.
	interpolating := tg
	interpolating.Server = tg.Server.With("interpolateParams", "true")
	sessions := connect(b, interpolating)
	return map[string]try{
		"uniquekey": func(key string) (func() error, error) {
			owner := rand.Text()
			result, err := exec(insert, key, owner)
			if err != nil {
				return nil, err
			}
			n, err := result.RowsAffected()
			return func() error { _, err := exec(remove, key, owner); return err }, busyUnless(n == 1, err)
		},
		"advisory": func(key string) (func() error, error) {
			conn, err := sessions.Conn(ctx)
			if err != nil {
				return nil, err
			}
			var won bool
			if err = conn.QueryRowContext(ctx, "SELECT GET_LOCK(?, 0)", key).Scan(&won); !won {
				conn.Close()
			}
			return func() error {
				defer conn.Close()
				return conn.QueryRowContext(ctx, "SELECT RELEASE_LOCK(?)", key).Scan(&won)
			}, busyUnless(won, err)
		},
		"forupdate": func(key string) (func() error, error) {
			var won bool
			if key != lastCreated.Swap(key) { // a rival's insert would wait for the holder
				if _, err := exec(insert, key, nil); err != nil {
					return nil, err
				}
			}
			tx, err := c.Begin()
			if err != nil {
				return nil, err
			}
			if err = tx.Stmt(lockRow).QueryRow(key).Scan(&won); errors.Is(err, sql.ErrNoRows) {
				err = tx.Rollback()
			}
			return tx.Rollback, busyUnless(won, err)
		},
	}[tg.Strategy]
}
