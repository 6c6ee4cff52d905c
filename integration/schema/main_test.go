// Package schema tests the migrations and the reaper on every database.
package schema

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
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/tasks"
)

const patience = time.Minute

func TestMain(m *testing.M) {
	proc.Dispatch()
	goleak.VerifyTestMain(m)
}

func bounded(t *testing.T) context.Context { return await.Within(t, patience) }

// eachEmpty runs fn in parallel on a database without tables, for each pair.
func eachEmpty(t *testing.T, pairs []target.Pair, fn func(*testing.T, target.Target)) {
	t.Parallel()
	for _, p := range pairs {
		t.Run(string(p.Kind), func(t *testing.T) {
			t.Parallel()
			fn(t, target.Empty(t, p))
		})
	}
}

// tables counts the sqllock tables, other than the version table.
func tables(t *testing.T, c target.Client) int64 {
	from := map[dialect.Dialect]string{
		dialect.Postgres: "SELECT tablename AS name FROM pg_tables",
		dialect.MySQL:    "SELECT table_name AS name FROM information_schema.tables WHERE table_schema = DATABASE()",
		dialect.SQLite:   "SELECT name FROM sqlite_master WHERE type = 'table'",
	}[c.Dialect]
	return c.Int(t, "SELECT count(*) FROM ("+from+") AS t WHERE name LIKE 'sqllock%' AND name <> 'sqllock_migrations'")
}

// requireCurrent checks the version, and that the schema is whole.
func requireCurrent(t *testing.T, tg target.Target) {
	t.Helper()
	status, err := migrations.Check(bounded(t), tg.Connect(t).Handle)
	require.NoError(t, err)
	require.Equal(t, status.Latest, status.Version)
	requireUsable(t, tg)
}

// requireUsable locks with every strategy, runs a task, and reaps, which reads every table.
func requireUsable(t *testing.T, tg target.Target) {
	t.Helper()
	for _, tg.Pair = range target.Pairs(tg.Kind) {
		c := tg.Connect(t)
		l := c.Locker(t)
		require.NoError(t, l.Do(bounded(t), "key", func(ctx context.Context) error {
			lease, _ := lock.FromContext(ctx)
			if _, err := lease.Token(ctx); err != nil {
				return err
			}
			return guard(ctx, c)
		}), tg.Strategy)
		require.NoError(t, l.Close(bounded(t)))
	}
	tg.Strategy = "uniquekey"
	c := tg.Connect(t)
	runTask(t, c)
	_, err := reaper.Once(bounded(t), c.Handle)
	require.NoError(t, err)
}

// runTask takes a task from its request to its end.
func runTask(t *testing.T, c target.Client) {
	t.Helper()
	ctx, stop := context.WithCancel(bounded(t))
	defer stop()
	var outcome tasks.Outcome
	l := c.Locker(t)
	q, err := tasks.New(c.Handle, l, tasks.WithHook(func(e tasks.Event) { outcome = e.Outcome; stop() }))
	require.NoError(t, err)
	require.NoError(t, q.HandleTx("kind", func(context.Context, *sql.Tx, tasks.Task) error { return nil }))
	require.NoError(t, q.Enqueue(ctx, tasks.Request{Kind: "kind", Key: "key"}))
	waiting, err := q.List(ctx, tasks.Query{State: tasks.Waiting})
	require.NoError(t, err)
	require.Len(t, waiting, 1)
	require.NoError(t, q.Run(ctx))
	require.Equal(t, tasks.Succeeded, outcome)
	counts, err := q.Counts(bounded(t), 1)
	require.NoError(t, err)
	require.Empty(t, counts)
	require.NoError(t, l.Close(bounded(t)))
}

// guard runs a transaction that does nothing but pass the guard.
func guard(ctx context.Context, c target.Client) error {
	tx, err := c.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := fence.Guard(ctx, c.Handle, tx); err != nil {
		return err
	}
	return tx.Commit()
}
