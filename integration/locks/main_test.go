// Package locks tests the strategies under faults, on real servers. What every
// driver must do without faults is in lock/drivertest.
package locks

import (
	"context"
	"database/sql"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
)

const (
	// shortTTL is for tests that wait for an expiry, or outlast one.
	shortTTL = 3 * time.Second
	patience = await.Patience
)

var (
	direct    = []servers.Kind{servers.Postgres, servers.MySQL, servers.MariaDB}
	networked = servers.Kinds()
)

func TestMain(m *testing.M) {
	proc.Dispatch()
	goleak.VerifyTestMain(m)
}

// only keeps the pairs of the given strategies.
func only(pairs []target.Pair, strategies ...string) []target.Pair {
	return slices.DeleteFunc(pairs, func(p target.Pair) bool { return !slices.Contains(strategies, p.Strategy) })
}

// parallel runs a case beside the others on its database. Its key is its name.
func parallel(t *testing.T, name string, fn func(t *testing.T, key string)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		fn(t, name)
	})
}

func clientOn(t *testing.T, tg target.Target, db dburl.Database) target.Client {
	d, err := db.Strategy(tg.Strategy)
	require.NoError(t, err)
	return target.Client{Database: db, Driver: d}
}

func withDefaultDriver(t *testing.T, tg target.Target) target.Client { return tg.Connect(t) }

func withPQ(t *testing.T, tg target.Target) target.Client {
	if tg.Kind == servers.PgBouncer {
		// Otherwise lib/pq parses and runs a statement in two transactions.
		tg.Server = tg.Server.With("binary_parameters", "yes")
	}
	db, err := sql.Open("postgres", tg.URL())
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	return clientOn(t, tg, dburl.Database{DB: db, Handle: pgdb.New(db, sqldb.WithLogger(target.Logger(t)))})
}

func withPgxpool(t *testing.T, tg target.Target) target.Client {
	return onPgxpool(t, tg, newPgxpool(t, tg, "8"))
}

func onPgxpool(t *testing.T, tg target.Target, pool *pgxpool.Pool) target.Client {
	return clientOn(t, tg, dburl.Database{Handle: pgdb.FromPool(pool, sqldb.WithLogger(target.Logger(t)))})
}

func newPgxpool(t *testing.T, tg target.Target, size string) *pgxpool.Pool {
	pool, err := pgxpool.New(t.Context(), tg.Server.With("pool_max_conns", size).URL())
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

type connector func(*testing.T, target.Target) target.Client

// connectors returns the ways to reach a database, by name.
func connectors(tg target.Target) map[string]connector {
	if tg.Kind.IsPostgres() {
		return map[string]connector{"pgx": withDefaultDriver, "pq": withPQ, "pgxpool": withPgxpool}
	}
	return map[string]connector{"sql": withDefaultDriver}
}

func requireBusy(t *testing.T, l *lock.Locker, key string) {
	t.Helper()
	requireOnly(t, l.TryDo(t.Context(), key, target.Nothing), lock.ErrBusy)
}

// requireBusyFor waits for key for d, and must not get it.
func requireBusyFor(t *testing.T, d time.Duration, l *lock.Locker, key string) {
	t.Helper()
	requireOnly(t, l.Do(t.Context(), key, target.Nothing, lock.WithWait(d)), lock.ErrBusy)
}

// requireOnly checks that err is want, and passes for no other kind of failure.
func requireOnly(t *testing.T, err, want error) {
	t.Helper()
	require.ErrorIs(t, err, want)
	for _, other := range []error{
		lock.ErrBusy, lock.ErrLost, lock.ErrUnavailable, lock.ErrUnsupported, lock.ErrFull, lock.ErrInvalidKey,
		sqldb.ErrNoSchema, context.Canceled, context.DeadlineExceeded,
	} {
		if other != want { //nolint:errorlint // these are the sentinels themselves
			require.NotErrorIs(t, err, other)
		}
	}
}

func requireLost(t *testing.T, lease *lock.Lease) {
	t.Helper()
	await.Value(t, lease.Context().Done())
	requireOnly(t, context.Cause(lease.Context()), lock.ErrLost)
	requireOnly(t, lease.Release(t.Context()), lock.ErrLost)
}
