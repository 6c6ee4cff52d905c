package queue

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/strategies/uniquekey"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/txlock"
)

func TestNamespacesAndSchemasKeepTasksApart(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		c := tg.ForQueries().Connect(t)
		all := []*instance{instanceOn(t, c, c.Locker(t)), instanceOn(t, c, c.Locker(t, lock.WithNamespace("shop")))}
		if slices.Contains(postgres, tg.Kind) {
			c := tg.ForQueries().Connect(t, sqldb.WithSchema("Other Schema"))
			require.NoError(t, migrations.Up(t.Context(), c.Handle))
			all = append(all, instanceOn(t, c, c.Locker(t)))
		}
		for i, in := range all {
			in.enqueue("k", "same", fmt.Sprint(i))
		}
		for i, in := range all {
			require.Len(t, in.counts(), 1)
			started := make(chan string, 10)
			require.NoError(t, in.HandleTx("k", func(_ context.Context, _ *sql.Tx, task tasks.Task) error {
				started <- string(task.Payload)
				return nil
			}))
			in.start()
			require.Equal(t, fmt.Sprint(i), await.Value(t, started))
			in.awaitEmpty()
		}
	})
}

// With as many transactions open as a pool of four allows, other kinds still run.
func TestAPoolOfFour(t *testing.T) {
	check := func(t *testing.T, db *sqldb.DB) {
		c := target.Client{Database: dburl.Database{Handle: db}, Driver: uniquekey.New(db)}
		in, g := instanceOn(t, c, c.Locker(t)), newGate(t)
		require.NoError(t, in.HandleTx("tx", func(ctx context.Context, _ *sql.Tx, task tasks.Task) error { return g.pass(ctx, task) }))
		plain := in.watch("plain")
		in.start()
		for range 2 {
			require.NoError(t, in.Enqueue(await.Bounded(t), tasks.Request{Kind: "plain", Key: "\x00\xff", Payload: []byte("\x00\xff")}))
			require.Equal(t, tasks.Task{Kind: "plain", Key: "\x00\xff", Payload: []byte("\x00\xff"), Attempt: 1}, await.Value(t, plain))
			in.enqueueMany("tx", 5)
			await.Until(t, "two transactions to be open", func() bool { return len(g.started) == 2 })
		}
		require.NoError(t, txlock.Do(await.Bounded(t), db, "k", func(context.Context, *sql.Tx) error { return nil }), "the application has a connection left")
		close(g.release)
		in.awaitEmpty()
	}
	eachOf(t, withSessions, func(t *testing.T, tg target.Target) {
		t.Run("database/sql", func(t *testing.T) {
			c := tg.ForQueries().Connect(t)
			c.SetMaxOpenConns(4)
			check(t, c.Handle)
		})
		if !slices.Contains(postgres, tg.Kind) {
			return
		}
		t.Run("pgxpool", func(t *testing.T) {
			pool, err := pgxpool.New(t.Context(), tg.ForQueries().Server.With("pool_max_conns", "4").URL())
			require.NoError(t, err)
			t.Cleanup(pool.Close)
			check(t, pgdb.FromPool(pool))
		})
		t.Run("lib/pq", func(t *testing.T) {
			server := tg.Server
			if tg.Kind == servers.PgBouncer {
				server = server.With("binary_parameters", "yes")
			}
			pool, err := sql.Open("postgres", server.URL())
			require.NoError(t, err)
			t.Cleanup(func() { pool.Close() })
			pool.SetMaxOpenConns(4)
			check(t, pgdb.New(pool))
		})
	})
}
