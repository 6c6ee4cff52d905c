package pool

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"testing"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proxy"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/mysqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
)

// A flavour is a way for an application to pool its connections.
type flavour string

const (
	onPgx     flavour = "pgx"     // database/sql
	onPgxpool flavour = "pgxpool" // pgdb.FromPool
	onWrapped flavour = "wrapped" // pgdb.New(stdlib.OpenDBFromPool(p))
	onMySQL   flavour = "mysql"
)

var (
	flavours  = []flavour{onPgx, onPgxpool, onWrapped, onMySQL}
	uniquekey = []string{"uniquekey"}
)

// An app is an application with one pool, and the only client of its database user.
type app struct {
	target.Target
	size    int
	handle  *sqldb.DB
	network *proxy.Proxy
	// other is another process on the same database, as the superuser and with no proxy.
	other target.Client

	begin func(context.Context) (*transaction, error)
}

// A transaction is one of the application's own.
type transaction struct {
	sqldb.Tx
	session          int64
	commit, rollback func() error
}

// each runs fn in parallel for each strategy and flavour, on a new database.
func each(t *testing.T, strategies []string, flavours []flavour, size int, fn func(*testing.T, *app)) {
	t.Parallel()
	for _, strategy := range strategies {
		for _, f := range flavours {
			t.Run(strategy+"/"+string(f), func(t *testing.T) {
				t.Parallel()
				fn(t, newApp(t, strategy, f, size))
			})
		}
	}
}

// newApp opens a pool whose hooks supply the password and, on Postgres, the
// schema. A connection that is opened without them is of no use.
func newApp(t *testing.T, strategy string, f flavour, size int) *app {
	pair := target.Pair{Strategy: strategy, Kind: servers.Postgres}
	if f == onMySQL {
		pair.Kind = servers.MySQL
	}
	a := unproxied(t, target.New(t, pair), nil)
	a.size = size

	var proxied target.Target
	proxied, a.network = a.Proxied(t)
	if f == onMySQL {
		a.openMySQL(t, proxied.Server.DSN())
	} else {
		a.openPostgres(t, f, proxied.Server.DSN())
	}
	return a
}

// unproxied returns an app with a handle of the test's own, which has yet to connect.
func unproxied(t *testing.T, tg target.Target, handle *sqldb.DB) *app {
	superuser := tg
	superuser.Server = tg.Server.Admin()
	a := &app{Target: tg, handle: handle, other: superuser.Connect(t)}
	await.Until(t, "the migration's session has gone", func() bool { return len(a.sessions(t)) == 0 })
	return a
}

func (a *app) openMySQL(t *testing.T, dsn string) {
	config, err := mysql.ParseDSN(dsn)
	require.NoError(t, err)
	password := config.Passwd
	config.Passwd, config.Logger = "", &mysql.NopLogger{}
	require.NoError(t, config.Apply(mysql.BeforeConnect(func(_ context.Context, c *mysql.Config) error {
		c.Passwd = password
		return nil
	})))
	connector, err := mysql.NewConnector(config)
	require.NoError(t, err)
	db := sql.OpenDB(connector)
	a.useSQL(t, db, "SELECT CONNECTION_ID()")
	a.handle = mysqldb.New(db, sqldb.WithLogger(target.Logger(t)))
}

func (a *app) openPostgres(t *testing.T, f flavour, dsn string) {
	a.other.MustExec(t, fmt.Sprintf("ALTER USER %s SET search_path = nowhere", a.Server.User()))
	config, err := pgxpool.ParseConfig(dsn)
	require.NoError(t, err)
	password := config.ConnConfig.Password
	config.ConnConfig.Password, config.MaxConns = "", int32(a.size)
	config.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error {
		c.Password = password
		return nil
	}
	config.AfterConnect = func(ctx context.Context, c *pgx.Conn) error {
		_, err := c.Exec(ctx, "SET search_path = public")
		return err
	}
	logger := sqldb.WithLogger(target.Logger(t))
	if f == onPgx {
		db := stdlib.OpenDB(*config.ConnConfig, stdlib.OptionBeforeConnect(config.BeforeConnect), stdlib.OptionAfterConnect(config.AfterConnect))
		a.useSQL(t, db, "SELECT pg_backend_pid()")
		a.handle = pgdb.New(db, logger)
		return
	}

	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	a.usePgxpool(t, pool)
	if f == onPgxpool {
		a.handle = pgdb.FromPool(pool, logger)
		return
	}
	db := stdlib.OpenDBFromPool(pool)
	t.Cleanup(func() { db.Close() })
	a.handle = pgdb.New(db, logger)
}

func (a *app) useSQL(t *testing.T, db *sql.DB, sessionQuery string) {
	t.Cleanup(func() { db.Close() })
	db.SetMaxOpenConns(a.size)
	db.SetMaxIdleConns(a.size)
	a.begin = func(ctx context.Context) (*transaction, error) {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return nil, err
		}
		own := &transaction{Tx: tx, commit: tx.Commit, rollback: tx.Rollback}
		if err := tx.QueryRowContext(ctx, sessionQuery).Scan(&own.session); err != nil {
			_ = tx.Rollback()
			return nil, err
		}
		return own, nil
	}
}

func (a *app) usePgxpool(t *testing.T, pool *pgxpool.Pool) {
	t.Cleanup(pool.Close)
	a.begin = func(ctx context.Context) (*transaction, error) {
		tx, err := pool.Begin(ctx)
		if err != nil {
			return nil, err
		}
		return &transaction{
			Tx:       pgdb.Tx(tx),
			session:  int64(tx.Conn().PgConn().PID()),
			commit:   func() error { return tx.Commit(ctx) },
			rollback: func() error { return tx.Rollback(context.Background()) },
		}, nil
	}
}

// locker returns a locker of the app's strategy.
func (a *app) locker(t *testing.T) *lock.Locker { return a.lockerOf(t, a.Strategy) }

func (a *app) lockerOf(t *testing.T, strategy string) *lock.Locker {
	d, err := dburl.Database{Handle: a.handle}.Strategy(strategy)
	require.NoError(t, err)
	return target.Client{Driver: d}.Locker(t)
}

func (a *app) idempotency(t *testing.T) *idempotency.Guard {
	g, err := idempotency.New(a.handle, idempotency.WithLogger(target.Logger(t)))
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), await.Patience)
		defer cancel()
		require.NoError(t, g.Close(ctx))
	})
	return g
}

// open begins n transactions, which last until cleanup at the latest.
func (a *app) open(t *testing.T, n int) []*transaction {
	t.Helper()
	txs := make([]*transaction, n)
	for i := range txs {
		var tx *transaction
		require.NoError(t, await.Value(t, await.Go(func() (err error) {
			tx, err = a.begin(t.Context())
			return err
		})))
		t.Cleanup(func() { _ = tx.rollback() })
		txs[i] = tx
	}
	return txs
}

// bystander returns a lease that has a session, for its lock or for uniquekey's signal.
func (a *app) bystander(t *testing.T, l *lock.Locker) *lock.Lease {
	const key = "bystander"
	lease := acquire(t, l, key)
	require.NoError(t, errorOf(lease.Token(t.Context()))) // so that statements have a connection beside any lock's
	await.Until(t, "the key has its signal", func() bool {
		switch {
		case a.Strategy != "uniquekey":
			return true
		case a.Kind.IsPostgres():
			return a.other.Int(t, "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE locktype = 'advisory' AND usename = ?", a.Server.User()) > 0
		}
		signal := keys.AdvisoryOf(keys.ForSignals, a.Server.Name, keys.Encode("", key))
		return a.other.Int(t, "SELECT IS_USED_LOCK(?) IS NOT NULL", signal.Text) == 1
	})
	return lease
}

// sessions lists the server's sessions of the app, except those of txs.
func (a *app) sessions(t *testing.T, txs ...*transaction) (ids []int64) {
	t.Helper()
	query := "SELECT id FROM information_schema.processlist WHERE user = ?"
	if a.Kind.IsPostgres() {
		query = "SELECT pid FROM pg_stat_activity WHERE usename = $1"
	}
	rows, err := a.other.QueryContext(t.Context(), query, a.Server.User())
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var id int64
		require.NoError(t, rows.Scan(&id))
		if !slices.ContainsFunc(txs, func(tx *transaction) bool { return tx.session == id }) {
			ids = append(ids, id)
		}
	}
	require.NoError(t, rows.Err())
	return ids
}

// endSessions has the server end sessions, and returns when they have gone.
func (a *app) endSessions(t *testing.T, ids []int64) {
	t.Helper()
	statement := "KILL %d"
	if a.Kind.IsPostgres() {
		statement = "SELECT pg_terminate_backend(%d)"
	}
	for _, id := range ids {
		_, _ = a.other.ExecContext(t.Context(), fmt.Sprintf(statement, id)) // it may have just ended
		await.Until(t, "the session has gone", func() bool { return !slices.Contains(a.sessions(t), id) })
	}
}

// requireNoConnection checks that the server refuses the app one more connection.
func (a *app) requireNoConnection(t *testing.T) {
	t.Helper()
	require.ErrorContains(t, a.Server.Open(t).PingContext(await.Bounded(t)), "connections")
}
