package schema

import (
	"context"
	"database/sql"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/memory"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
)

func TestDownThenUp(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		ctx, c := bounded(t), tg.Connect(t)
		before := token(t, tg)
		for range 2 {
			require.NoError(t, migrations.Down(ctx, c.Handle))
			require.Zero(t, tables(t, tg.ForQueries().Connect(t)))
			status, err := migrations.Check(ctx, c.Handle)
			require.NoError(t, err)
			require.Zero(t, status.Version)
		}
		require.NoError(t, migrations.Up(ctx, c.Handle))
		requireCurrent(t, tg)
		require.Greater(t, token(t, tg), before)
	})
}

func token(t *testing.T, tg target.Target) int64 {
	ctx, l := bounded(t), tg.Connect(t).Locker(t)
	lease, err := l.Acquire(ctx, "key")
	require.NoError(t, err)
	token, err := lease.Token(ctx)
	require.NoError(t, err)
	require.NoError(t, lease.Release(ctx))
	require.NoError(t, l.Close(ctx))
	return token
}

func TestApplicationIsLeftAlone(t *testing.T) {
	eachEmpty(t, target.Databases(), func(t *testing.T, tg target.Target) {
		var state string
		switch {
		case tg.Kind == target.SQLite:
			state = "PRAGMA busy_timeout"
		case tg.Kind.IsPostgres():
			state = `SELECT concat_ws(' ', current_setting('enable_seqscan'), current_setting('idle_in_transaction_session_timeout'),
				(SELECT count(*) FROM pg_locks JOIN pg_database ON oid = database WHERE locktype = 'advisory' AND datname = current_database()))`
		default:
			state = "SELECT CONCAT_WS(' ', @@wait_timeout, @@sql_mode, @@autocommit, @@innodb_lock_wait_timeout, RELEASE_ALL_LOCKS())"
		}
		ctx, c := bounded(t), tg.ForQueries().Connect(t)
		c.SetMaxOpenConns(1)
		c.MustExec(t, "CREATE TABLE schema_migrations (version BIGINT PRIMARY KEY, dirty BOOLEAN NOT NULL)")
		c.MustExec(t, "INSERT INTO schema_migrations VALUES (42, TRUE)")

		var before, after string
		require.NoError(t, c.QueryRowContext(ctx, state).Scan(&before))
		for range 2 {
			require.NoError(t, migrations.Up(ctx, c.Handle))
			require.Zero(t, c.Stats().InUse)
			require.NoError(t, c.QueryRowContext(ctx, state).Scan(&after))
			require.Equal(t, before, after)
		}
		require.EqualValues(t, 42, c.Int(t, "SELECT version FROM schema_migrations WHERE dirty"))
	})
}

func TestPostgresDrivers(t *testing.T) {
	eachEmpty(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		ctx := bounded(t)
		db, err := sql.Open("postgres", tg.URL())
		require.NoError(t, err)
		defer db.Close()
		pool, err := pgxpool.New(ctx, tg.URL())
		require.NoError(t, err)
		defer pool.Close()

		for _, handle := range []*sqldb.DB{pgdb.New(db), pgdb.FromPool(pool)} {
			require.NoError(t, migrations.Down(ctx, handle))
			require.NoError(t, migrations.Up(ctx, handle))
			_, err := reaper.Once(ctx, handle)
			require.NoError(t, err)
		}
		require.NoError(t, db.PingContext(ctx))
		require.NoError(t, pool.Ping(ctx))
		require.Zero(t, db.Stats().InUse)
		require.Zero(t, pool.Stat().AcquiredConns())
	})
}

func TestNewerSchemaIsAccepted(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		ctx, c := bounded(t), tg.ForQueries().Connect(t)
		c.MustExec(t, "UPDATE sqllock_migrations SET version = 1000")
		c.MustExec(t, "ALTER TABLE sqllock_locks ADD COLUMN later INTEGER")

		require.NoError(t, migrations.Up(ctx, c.Handle))
		require.Error(t, migrations.Down(ctx, c.Handle), "this build cannot undo what it does not know")
		status, err := migrations.Check(ctx, c.Handle)
		require.NoError(t, err)
		require.Equal(t, 1000, status.Version)
		requireUsable(t, tg)
	})
}

func TestMissingTableSaysWhatToRun(t *testing.T) {
	eachEmpty(t, target.Databases(), func(t *testing.T, tg target.Target) {
		ctx := bounded(t)
		says := func(what string, err error) {
			require.ErrorIs(t, err, sqldb.ErrNoSchema, what)
			require.ErrorContains(t, err, "migrations.Up", what)
			require.NotErrorIs(t, err, lock.ErrBusy, what)
		}
		for _, tg.Pair = range target.Pairs(tg.Kind) {
			says(tg.Strategy, tg.Connect(t).Locker(t).Do(ctx, "key", func(ctx context.Context) error {
				lease, _ := lock.FromContext(ctx) // an advisory lock itself may need no table
				_, err := lease.Token(ctx)
				return err
			}))
		}
		c := tg.Connect(t)
		says("guard", target.Client{Driver: memory.New()}.Locker(t).Do(ctx, "key", func(ctx context.Context) error { return guard(ctx, c) }))
		_, err := reaper.Once(ctx, c.Handle)
		says("reaper", err)
	})
}

// TestMain looks for the goroutines that a failure part of the way could leave.
func TestFailureIsReportedAndCanBeRetried(t *testing.T) {
	eachEmpty(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		ctx, c := bounded(t), tg.Connect(t)
		admin := tg.Server.Admin().Open(t)
		exec := func(format string) {
			_, err := admin.ExecContext(ctx, fmt.Sprintf(format, tg.Server.Name))
			require.NoError(t, err)
		}
		if tg.Kind.IsPostgres() {
			c.MustExec(t, "CREATE TYPE sqllock_counters AS ENUM ()")
			require.ErrorContains(t, migrations.Up(ctx, c.Handle), "sqllock_counters")
			c.MustExec(t, "DROP TYPE sqllock_counters")
		} else {
			exec("REVOKE CREATE ON %[1]s.* FROM %[1]s")
			exec("GRANT CREATE ON %[1]s.sqllock_migrations TO %[1]s")
			require.ErrorContains(t, migrations.Up(ctx, c.Handle), "sqllock_locks")
			exec("GRANT CREATE ON %[1]s.* TO %[1]s")
		}
		require.NoError(t, migrations.Up(ctx, tg.Connect(t).Handle))
		requireCurrent(t, tg)
	})
}

// A reader of the last table keeps the first DROP waiting, so it outlives its client.
func TestUpWaitsForTheLastStatementOfAKilledDown(t *testing.T) {
	eachEmpty(t, target.Databases(servers.MySQL), func(t *testing.T, tg target.Target) {
		c := tg.Migrated(t).Connect(t)
		whole := tables(t, c)
		reader, err := c.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		require.NoError(t, reader.QueryRowContext(t.Context(), "SELECT count(*) FROM sqllock_task_requests").Scan(new(int)))
		behind, network := tg.Proxied(t)
		victim := behind.Connect(t)
		ctx, kill := context.WithCancel(bounded(t))
		down, up := make(chan error, 1), make(chan error, 1)
		go func() { down <- migrations.Down(ctx, victim.Handle) }()
		running := func(pattern string) bool {
			return c.Int(t, "SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID() AND info LIKE ?", pattern) > 0
		}
		await.Until(t, "the DROP to wait", func() bool { return running("DROP TABLE%") })
		network.Drop()
		kill()
		require.Error(t, <-down)

		go func() { up <- migrations.Up(bounded(t), c.Handle) }()
		await.Until(t, "Up to wait for the lock", func() bool { return running("%GET_LOCK%") })
		require.NoError(t, reader.Rollback())
		await.Until(t, "the DROP to end", func() bool { return !running("DROP TABLE%") })
		network.Reset()
		require.NoError(t, <-up)
		require.Equal(t, whole, tables(t, c))
	})
}
