package traces

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"testing"

	"github.com/XSAM/otelsql"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/mysqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/strategies/uniquekey"
	"github.com/sqllock/sqllock/txlock"
)

// lockBothWays takes a txlock in a transaction of the caller's, and then a lease.
func lockBothWays(t *testing.T, pool *sql.DB, db *sqldb.DB) error {
	tx, err := pool.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	if err := errors.Join(txlock.TryLock(t.Context(), db, tx, "k"), tx.Rollback()); err != nil {
		return err
	}
	return target.Client{Driver: uniquekey.New(db)}.Locker(t).Do(t.Context(), "k", func(context.Context) error { return nil })
}

func TestOtelsqlThroughPgBouncer(t *testing.T) {
	target.Each(t, target.Databases(servers.PgBouncer), func(t *testing.T, tg target.Target) {
		for range 3 { // a later client would prepare the same names in the pooler's session
			pool, err := otelsql.Open("pgx", tg.Server.DSN())
			require.NoError(t, err)
			t.Cleanup(func() { pool.Close() })
			require.NoError(t, lockBothWays(t, pool, pgdb.New(pool, sqldb.WithoutReaper())))
		}
	})
}

// An opaque is a wrapped driver in which no field can be found.
type opaque struct {
	connect func(string) (driver.Conn, error)
	dsn     string
}

type fullConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
}

func (o opaque) Driver() driver.Driver                        { return o }
func (o opaque) Connect(context.Context) (driver.Conn, error) { return o.Open(o.dsn) }

func (o opaque) Open(dsn string) (driver.Conn, error) {
	conn, err := o.connect(dsn)
	if err != nil {
		return nil, err
	}
	return struct{ fullConn }{conn.(fullConn)}, nil
}

func openOpaque(t *testing.T, tg target.Target) (*sql.DB, *sqldb.DB) {
	pool := sql.OpenDB(opaque{tg.Server.Open(t).Driver().Open, tg.Server.DSN()})
	t.Cleanup(func() { pool.Close() })
	if tg.Kind.IsPostgres() {
		return pool, pgdb.New(pool, sqldb.WithoutReaper())
	}
	return pool, mysqldb.New(pool, sqldb.WithoutReaper())
}

func TestADriverThatHidesItsFields(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL, servers.PgBouncer), func(t *testing.T, tg target.Target) {
		pool, db := openOpaque(t, tg.ForQueries())
		require.NoError(t, lockBothWays(t, pool, db))
		for range 3 { // statements prepared on the handle's pool are not for another's transactions
			require.NoError(t, lockBothWays(t, tg.ForQueries().Server.Open(t), db))
		}
		require.NoError(t, store.Of(db).Run(t.Context(), func(c *store.Conn) error {
			require.False(t, c.HasSocket())
			return nil
		}))
		require.NoError(t, txlock.Do(t.Context(), db, "k", func(ctx context.Context, _ *sql.Tx) error {
			_, native := pgdb.TxFrom(ctx)
			require.Equal(t, tg.Kind.IsPostgres(), native)
			return nil
		}))
	})
}

func TestAHiddenPgxThroughPgBouncerIsToldTheRemedy(t *testing.T) {
	target.Each(t, target.Databases(servers.PgBouncer), func(t *testing.T, tg target.Target) {
		var err error
		for clients := 0; err == nil && clients < 30; clients++ {
			pool, db := openOpaque(t, tg)
			err = lockBothWays(t, pool, db)
		}
		require.ErrorIs(t, err, lock.ErrUnsupported)
		require.ErrorContains(t, err, "default_query_exec_mode=exec")
	})
}
