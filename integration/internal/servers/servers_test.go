package servers_test

import (
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/proxy"
	"github.com/sqllock/sqllock/integration/internal/servers"
)

func eachKind(t *testing.T, kinds []servers.Kind, test func(*testing.T, servers.Kind)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			test(t, kind)
		})
	}
}

// open keeps no idle connections, so the pool outlives a restart.
func open(t *testing.T, d servers.Database) *sql.DB {
	if d.Kind == servers.PgBouncer {
		d = d.With("default_query_exec_mode", "exec")
	}
	db := d.Open(t)
	db.SetMaxIdleConns(0)
	return db
}

func exec(t *testing.T, db *sql.DB, statements ...string) {
	t.Helper()
	for _, statement := range statements {
		_, err := db.Exec(statement)
		require.NoError(t, err, statement)
	}
}

func value(t *testing.T, db *sql.DB, query string) (v string) {
	t.Helper()
	require.NoError(t, db.QueryRow(query).Scan(&v), query)
	return v
}

const (
	create = "CREATE TABLE t (n int)"
	insert = "INSERT INTO t VALUES (1)"
	count  = "SELECT count(*) FROM t"
)

func TestNewDatabase(t *testing.T) {
	eachKind(t, servers.Kinds(), func(t *testing.T, kind servers.Kind) {
		server := servers.Shared(t, kind)
		outer := t
		var d servers.Database
		t.Run("in use", func(t *testing.T) {
			d = server.NewDatabase(t)
			db := open(outer, d)
			exec(t, db, create, insert)
			assert.Equal(t, "1", value(t, open(t, d.Admin()), count))

			_, err := db.Exec("CREATE DATABASE " + d.Name + "_more")
			assert.Error(t, err, "the owner is an ordinary user")

			tx, err := db.BeginTx(outer.Context(), nil)
			require.NoError(t, err)
			_, err = tx.Exec(insert) // left open: the drop must not wait for it
			require.NoError(t, err)
		})
		query := "SELECT count(*) FROM information_schema.schemata WHERE schema_name = '"
		if kind.IsPostgres() {
			query = "SELECT count(*) FROM pg_database WHERE datname = '"
		}
		assert.Equal(t, "0", value(t, open(t, server.Admin()), query+d.Name+"'"))
	})
}

func TestSettings(t *testing.T) {
	eachKind(t, []servers.Kind{servers.Postgres, servers.MySQL, servers.MariaDB}, func(t *testing.T, kind servers.Kind) {
		d := servers.Shared(t, kind).NewDatabase(t, servers.Charset("latin1"))
		if kind == servers.Postgres {
			d = d.With("default_transaction_isolation", "repeatable read")
			assert.Equal(t, "repeatable read", value(t, open(t, d), "SHOW transaction_isolation"))
		} else {
			d = d.With("time_zone", "'+05:30'")
			assert.Equal(t, "latin1 +05:30", value(t, open(t, d), "SELECT CONCAT(@@character_set_database, ' ', @@time_zone)"))
		}
		parsed, err := servers.Parse(kind, d.URL())
		require.NoError(t, err)
		assert.Equal(t, d.DSN(), parsed.DSN())
	})
}

func TestRestartKeepsData(t *testing.T) {
	eachKind(t, servers.Kinds(), func(t *testing.T, kind servers.Kind) {
		server := servers.Start(t, kind)
		db := open(t, server.NewDatabase(t))
		exec(t, db, create, insert)
		session, err := db.Conn(t.Context())
		require.NoError(t, err)
		defer session.Close()

		server.Kill()
		_, err = session.ExecContext(t.Context(), insert)
		require.Error(t, err, "sessions die with the server")
		require.Error(t, db.Ping())

		server.Restart()
		assert.Equal(t, "1", value(t, db, count))
	})
}

func TestReplica(t *testing.T) {
	eachKind(t, []servers.Kind{servers.Postgres, servers.MySQL, servers.MariaDB}, func(t *testing.T, kind servers.Kind) {
		primary := servers.Start(t, kind)
		d := primary.NewDatabase(t)
		onPrimary := open(t, d)
		exec(t, onPrimary, create)

		link := proxy.Start(t, primary.Addr)
		replica := primary.StartReplica(t, servers.Upstream(link.Addr()))
		onReplica := open(t, d.Via(replica.Addr))
		exec(t, onPrimary, insert)
		replica.CatchUp()
		assert.Equal(t, "1", value(t, onReplica, count))
		_, err := onReplica.Exec(insert)
		require.Error(t, err, "a replica is read-only")

		link.Drop()
		exec(t, onPrimary, insert)
		assert.Never(t, func() bool {
			var n int
			return onReplica.QueryRow(count).Scan(&n) != nil || n != 1
		}, 200*time.Millisecond, 50*time.Millisecond, "the replica lags")

		primary.Kill()
		replica.Promote()
		exec(t, onReplica, insert)
		replica.Restart()
		exec(t, onReplica, insert)
		assert.Equal(t, "3", value(t, onReplica, count), "the commit that lagged is lost")
	})
}
