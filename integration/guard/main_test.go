// Package guard tests fence.Guard on every strategy and database.
package guard

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
)

const (
	key = "account"
	// ttl is for leases whose TTL a test waits out. The others keep the default.
	ttl      = 3 * time.Second
	patience = time.Minute
	tick     = 20 * time.Millisecond

	readBalance = "SELECT balance FROM account"
)

// withSessions lists the kinds that have sessions to end.
var withSessions = []servers.Kind{servers.Postgres, servers.PgBouncer, servers.MySQL, servers.MariaDB}

func TestMain(m *testing.M) {
	proc.Dispatch()
	goleak.VerifyTestMain(m)
}

func bounded(t *testing.T) context.Context { return await.Within(t, patience) }

// account creates the table that the tests protect, and returns a client for looking at it.
func account(t *testing.T, tg target.Target) target.Client {
	c := tg.ForQueries().Connect(t)
	c.MustExec(t, "CREATE TABLE account (id INTEGER PRIMARY KEY, balance INTEGER NOT NULL)")
	c.MustExec(t, "INSERT INTO account VALUES (1, 0)")
	return c
}

func acquire(ctx context.Context, t *testing.T, l *lock.Locker, key string) *lock.Lease {
	t.Helper()
	lease, err := l.Acquire(ctx, key)
	require.NoError(t, err)
	t.Cleanup(func() { _ = lease.Release(context.Background()) })
	return lease
}

// begin starts a transaction that no lease's context can end.
func begin(t *testing.T, c target.Client) *sql.Tx {
	t.Helper()
	tx, err := c.BeginTx(bounded(t), nil)
	require.NoError(t, err)
	t.Cleanup(func() { tx.Rollback() })
	return tx
}

// guarded returns an open transaction that has passed the guard.
func guarded(ctx context.Context, t *testing.T, c target.Client) *sql.Tx {
	t.Helper()
	tx := begin(t, c)
	require.NoError(t, fence.Guard(ctx, c.Handle, tx))
	return tx
}

// guard runs a transaction that does nothing but pass the guard.
func guard(ctx context.Context, c target.Client) error {
	outer, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	tx, err := c.BeginTx(outer, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	ctx, cancel = context.WithTimeout(ctx, patience)
	defer cancel()
	if err := fence.Guard(ctx, c.Handle, tx); err != nil {
		return err
	}
	return tx.Commit()
}

// awaitBlocked returns when n guards are waiting in the server. SQLite cannot tell.
func awaitBlocked(t *testing.T, c target.Client, kind servers.Kind, n int64) {
	t.Helper()
	query := "SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND info LIKE 'INSERT INTO sqllock_fences%'"
	if kind.IsPostgres() {
		query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE '%sqllock_%fence%'"
	}
	for ctx := bounded(t); kind != target.SQLite && c.Int(t, query) < n; time.Sleep(tick) {
		require.NoError(t, ctx.Err(), "no guard is waiting")
	}
}
