// Package conformance runs lock/drivertest on every strategy, database, driver
// and awkward setting.
package conformance

import (
	"database/sql"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock/drivertest"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// each takes the pairs one at a time, as a suite's own cases run in parallel.
func each(t *testing.T, pairs []target.Pair, open func(*testing.T, target.Pair) *sqldb.DB) {
	for _, p := range pairs {
		t.Run(p.String(), func(t *testing.T) {
			d, err := dburl.Database{Handle: open(t, p)}.Strategy(p.Strategy)
			require.NoError(t, err)
			drivertest.Run(t, d)
		})
	}
}

func TestDefaults(t *testing.T) {
	t.Parallel()
	each(t, target.Pairs(), func(t *testing.T, p target.Pair) *sqldb.DB { return target.New(t, p).Connect(t).Handle })
}

func TestPostgresDrivers(t *testing.T) {
	t.Parallel()
	t.Run("lib/pq", func(t *testing.T) {
		each(t, target.Pairs(servers.Postgres), func(t *testing.T, p target.Pair) *sqldb.DB {
			db, err := sql.Open("postgres", target.New(t, p).URL())
			require.NoError(t, err)
			t.Cleanup(func() { db.Close() })
			return pgdb.New(db)
		})
	})
	t.Run("pgxpool", func(t *testing.T) {
		each(t, target.Pairs(servers.Postgres, servers.PgBouncer), func(t *testing.T, p target.Pair) *sqldb.DB {
			pool, err := pgxpool.New(t.Context(), target.New(t, p).Server.With("pool_max_conns", "70").URL())
			require.NoError(t, err)
			t.Cleanup(pool.Close) // waits for any connection that was not given back
			return pgdb.FromPool(pool)
		})
	})
}

func TestAwkwardSettings(t *testing.T) {
	t.Parallel()
	t.Run("postgres", func(t *testing.T) {
		each(t, target.Pairs(servers.Postgres, servers.PgBouncer), func(t *testing.T, p target.Pair) *sqldb.DB {
			tg := target.Empty(t, p)
			admin := servers.Shared(t, servers.Postgres).Admin().Open(t)
			for _, setting := range []string{
				"default_transaction_isolation = serializable", "timezone = 'Pacific/Chatham'", "synchronous_commit = off",
				"idle_in_transaction_session_timeout = '300ms'",
			} {
				_, err := admin.ExecContext(t.Context(), "ALTER DATABASE "+tg.Server.Name+" SET "+setting)
				require.NoError(t, err)
			}
			return tg.Migrated(t).Connect(t).Handle
		})
	})
	t.Run("latin1", func(t *testing.T) {
		each(t, target.Pairs(servers.MySQL, servers.MariaDB), func(t *testing.T, p target.Pair) *sqldb.DB {
			tg := target.Empty(t, p, servers.Charset("latin1"))
			isolation, mode := "transaction_isolation", "'ANSI_QUOTES,NO_BACKSLASH_ESCAPES'"
			if p.Kind == servers.MariaDB {
				isolation, mode = "tx_isolation", "'SIMULTANEOUS_ASSIGNMENT'"
			}
			tg.Server = tg.Server.With("clientFoundRows", "true").With("autocommit", "0").With("sql_mode", mode).
				With("time_zone", "'+12:45'").With(isolation, "'SERIALIZABLE'").With("charset", "latin1").
				With("interpolateParams", "true").With("completion_type", "1")
			return tg.Migrated(t).Connect(t).Handle
		})
	})
}
