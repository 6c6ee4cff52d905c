package locks

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
)

// sessionState is a query for what a session has set or holds.
var sessionState = map[servers.Kind]string{
	servers.Postgres: `SELECT concat_ws(' ',
		(SELECT string_agg(name || '=' || setting || ':' || source, ' ' ORDER BY name) FROM pg_settings WHERE source <> 'default'),
		(SELECT count(*) FROM pg_locks WHERE pid = pg_backend_pid() AND locktype IN ('advisory', 'transactionid')),
		current_setting('transaction_isolation'))`,
	servers.MySQL: `SELECT CONCAT_WS(' ', @@autocommit, @@wait_timeout, @@innodb_lock_wait_timeout, @@sql_mode,
		@@transaction_isolation, @@max_execution_time, RELEASE_ALL_LOCKS())`,
	servers.MariaDB: `SELECT CONCAT_WS(' ', @@autocommit, @@wait_timeout, @@innodb_lock_wait_timeout, @@sql_mode,
		@@tx_isolation, @@max_statement_time, @@in_transaction, RELEASE_ALL_LOCKS())`,
	target.SQLite: "PRAGMA busy_timeout",
}

var applicationSettings = map[servers.Kind]string{
	servers.Postgres: "SET statement_timeout = '77s'; SET default_transaction_isolation = 'repeatable read'",
	servers.MySQL:    "SET autocommit = 0, wait_timeout = 777, sql_mode = 'ANSI_QUOTES', max_execution_time = 77000",
	servers.MariaDB:  "SET autocommit = 0, wait_timeout = 777, sql_mode = 'ANSI_QUOTES', max_statement_time = 77.5",
	target.SQLite:    "PRAGMA busy_timeout = 7777",
}

// onIdle calls fn on every connection that the pool has.
func onIdle(t *testing.T, db *sql.DB, n int, fn func(*sql.Conn)) {
	for range n {
		conn, err := db.Conn(t.Context())
		require.NoError(t, err)
		defer conn.Close()
		fn(conn)
	}
}

func TestConnectionsGoBackAsTheyCame(t *testing.T) {
	const size = 6
	target.Each(t, target.Pairs(servers.Postgres, servers.MySQL, servers.MariaDB, target.SQLite), func(t *testing.T, tg target.Target) {
		c := withPool(t, tg, size)
		state := func(conn *sql.Conn) (s string) {
			require.NoError(t, conn.QueryRowContext(t.Context(), sessionState[tg.Kind]).Scan(&s))
			return s
		}
		// A connection that is destroyed comes back as a new one.
		var fresh, customised string
		onIdle(t, c.DB, size, func(conn *sql.Conn) {
			fresh = state(conn)
			_, err := conn.ExecContext(t.Context(), applicationSettings[tg.Kind])
			require.NoError(t, err)
			customised = state(conn)
		})
		requireClean := func() (kept int) {
			require.Zero(t, c.Stats().InUse)
			onIdle(t, c.DB, size, func(conn *sql.Conn) {
				if s := state(conn); s != fresh {
					require.Equal(t, customised, s)
					kept++
				}
			})
			return kept
		}

		l := c.Locker(t)
		requireTokenAbove(t, target.Acquire(t, l, "k"), 0)
		requireBusy(t, tg.Connect(t).Locker(t), "k")
		require.NoError(t, l.Close(t.Context()))
		require.NotZero(t, requireClean())

		// Waits that time out or are cancelled just as the lock is granted.
		rivals := []*lock.Locker{c.Locker(t), c.Locker(t), c.Locker(t)}
		require.NoError(t, await.All(len(rivals), func(i int) error {
			for round := range 24 {
				limit := time.Duration(1+round%6) * time.Millisecond
				ctx, cancel := context.WithTimeout(t.Context(), []time.Duration{patience, patience, limit}[i])
				err := rivals[i].Do(ctx, "k", func(context.Context) error {
					time.Sleep(2 * time.Millisecond)
					return nil
				}, lock.WithWait(limit))
				cancel()
				if err != nil && !errors.Is(err, lock.ErrBusy) && !errors.Is(err, context.DeadlineExceeded) {
					return fmt.Errorf("round %d: %w", round, err)
				}
			}
			return nil
		})())

		target.Acquire(t, rivals[0], "k")
		for _, l := range rivals {
			require.NoError(t, l.Close(t.Context()))
		}
		requireClean()
		target.Acquire(t, tg.Connect(t).Locker(t), "k")
	})
}
