package schema

import (
	"context"
	"database/sql"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/election"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/txlock"
)

// awkward has whatever ends a name, a string or a statement, or looks like a parameter.
const awkward = `Odd "x"; it's \ $1 :key ?, -- (sqllock_é`

// beside returns a handle with another schema on the pool of c.
func beside(t *testing.T, c target.Client, strategy, schema string) target.Client {
	c.Handle = pgdb.New(c.DB, sqldb.WithSchema(schema), sqldb.WithLogger(target.Logger(t)))
	var err error
	c.Driver, err = c.Strategy(strategy)
	require.NoError(t, err)
	return c
}

// The search path has no tables, so any statement that misses the schema fails.
func TestEveryFeatureInASchema(t *testing.T) {
	eachEmpty(t, postgres, func(t *testing.T, tg target.Target) {
		ctx, in := bounded(t), sqldb.WithSchema(awkward)
		c := tg.ForQueries().Connect(t, in)
		require.ErrorIs(t, c.Locker(t).TryDo(ctx, "k", target.Nothing), sqldb.ErrNoSchema)
		require.NoError(t, migrations.Up(ctx, c.Handle))
		require.Zero(t, c.Int(t, "SELECT count(*) FROM pg_tables WHERE tablename LIKE 'sqllock%' AND schemaname <> ?", awkward))
		for _, f := range admin.Doctor(ctx, c.Handle) {
			require.NotEqual(t, admin.Bad, f.Level, f)
		}

		for _, tg.Pair = range target.Pairs(tg.Kind) {
			holder, waiter := tg.Connect(t, in), tg.Connect(t, in).Locker(t)
			require.NoError(t, holder.Locker(t).Do(ctx, tg.Strategy, func(held context.Context) error {
				// This is long enough to wait in the server, through a function.
				require.ErrorIs(t, waiter.Do(ctx, tg.Strategy, target.Nothing, lock.WithWait(500*time.Millisecond)), lock.ErrBusy)
				await.Until(t, "the holder is listed", func() bool {
					locks, err := admin.Locks(ctx, c.Handle)
					require.NoError(t, err)
					return len(locks) > 0
				})
				lease, _ := lock.FromContext(held)
				_, err := lease.Token(held)
				require.NoError(t, err)
				return guard(held, holder)
			}), tg.Strategy)
			require.NoError(t, waiter.Do(ctx, tg.Strategy, target.Nothing, lock.Shared(), lock.Fair()))
		}

		requests, err := idempotency.New(c.Handle)
		require.NoError(t, err)
		for _, replayed := range []bool{false, true} {
			result, err := requests.DoTx(ctx, idempotency.Request{Scope: "s", Key: "k"}, func(context.Context, *sql.Tx) ([]byte, error) { return nil, nil })
			require.NoError(t, err)
			require.Equal(t, replayed, result.Replayed)
		}
		require.NoError(t, requests.Close(ctx))

		l := c.Locker(t)
		jobs, err := scheduler.New(c.Handle, l)
		require.NoError(t, err)
		ran := false
		job, err := jobs.Wrap("job", "* * * * *", func(context.Context, scheduler.Run) error { ran = true; return nil })
		require.NoError(t, err)
		require.NoError(t, job.RunContext(ctx))
		require.True(t, ran)

		runTask(t, c)

		vote, err := election.New(c.Handle, l, "leader", election.As("me"))
		require.NoError(t, err)
		_, err = vote.Campaign(ctx)
		require.NoError(t, err)
		leader, err := vote.Leader(ctx)
		require.NoError(t, err)
		require.Equal(t, "me", leader)
		require.NoError(t, vote.Resign(ctx))

		_, err = reaper.Once(ctx, c.Handle)
		require.NoError(t, err)
		require.NoError(t, migrations.Down(ctx, c.Handle))
		require.Zero(t, tables(t, c))
	})
}

func TestTwoSchemasOnOnePool(t *testing.T) {
	eachEmpty(t, postgres, func(t *testing.T, tg target.Target) {
		ctx := bounded(t)
		for _, schema := range []string{"public", "a", "b"} {
			install(t, tg, schema)
		}
		pool := tg.ForQueries().Connect(t)
		for _, p := range target.Pairs(tg.Kind) {
			tg.Pair = p
			inner := beside(t, pool, p.Strategy, "").Locker(t)
			require.NoError(t, beside(t, pool, p.Strategy, "a").Locker(t).TryDo(ctx, "k", func(context.Context) error {
				require.ErrorIs(t, tg.Connect(t, sqldb.WithSchema("a")).Locker(t).TryDo(ctx, "k", target.Nothing), lock.ErrBusy)
				err := beside(t, pool, p.Strategy, "b").Locker(t).TryDo(ctx, "k", func(context.Context) error { return inner.TryDo(ctx, "k", target.Nothing) })
				if p.Strategy == "advisory" { // its keys belong to the database
					require.ErrorIs(t, err, lock.ErrBusy)
					return nil
				}
				return err
			}), p.Strategy)
		}

		// A call that joins a transaction locks in its own schema.
		a, b := beside(t, pool, "uniquekey", "a").Handle, beside(t, pool, "uniquekey", "b").Handle
		require.NoError(t, txlock.Do(ctx, a, "k", func(inside context.Context, _ *sql.Tx) error {
			other := begin(t, pool.DB)
			require.NoError(t, txlock.TryLock(inside, b, other, "k"))
			require.NoError(t, other.Rollback())
			return txlock.Do(inside, b, "k", func(context.Context, *sql.Tx) error {
				require.ErrorIs(t, txlock.TryLock(ctx, b, begin(t, pool.DB), "k"), lock.ErrBusy)
				return nil
			})
		}))
	})
}

func TestSchemaHoldsWhenTheTransactionChangesItsPath(t *testing.T) {
	eachEmpty(t, postgres, func(t *testing.T, tg target.Target) {
		ctx := bounded(t)
		install(t, tg, "decoy")
		install(t, tg, awkward)
		c := tg.ForQueries().Connect(t, sqldb.WithSchema(awkward), sqldb.WithoutReaper())
		const detour = "SET LOCAL search_path = decoy, public"
		holder, other := begin(t, c.DB, detour), begin(t, c.DB, detour)
		require.NoError(t, txlock.Lock(ctx, c.Handle, holder, "waited"))
		require.NoError(t, txlock.TryLock(ctx, c.Handle, holder, "tried"))
		for _, key := range []string{"waited", "tried"} {
			require.ErrorIs(t, txlock.TryLock(ctx, c.Handle, other, key), lock.ErrBusy)
		}
		for _, tx := range []*sql.Tx{holder, other} {
			var path string
			require.NoError(t, tx.QueryRow("SHOW search_path").Scan(&path))
			require.Equal(t, "decoy, public", path)
			require.NoError(t, tx.Commit())
		}
		require.Zero(t, c.Int(t, "SELECT count(*) FROM decoy.sqllock_fences"))
	})
}

func TestSchemaIsRefusedWhereItCannotHold(t *testing.T) {
	eachEmpty(t, target.Databases(servers.Postgres, servers.MySQL, servers.MariaDB, target.SQLite), func(t *testing.T, tg target.Target) {
		ctx, names := bounded(t), []string{"locks"}
		if tg.Migrated(t).Kind == servers.Postgres {
			names = []string{strings.Repeat("x", 64), "a\x00b", "\xff", "$user", "pg_temp"}
		}
		for _, name := range names {
			c := tg.Connect(t, sqldb.WithSchema(name), sqldb.WithoutReaper())
			for _, err := range []error{
				migrations.Up(ctx, c.Handle),
				c.Locker(t).TryDo(ctx, "k", target.Nothing),
				txlock.Lock(ctx, c.Handle, begin(t, c.DB), "k"),
			} {
				require.ErrorIs(t, err, lock.ErrUnsupported, name)
				require.ErrorContains(t, err, "schema")
			}
		}
	})
}

func TestTheDoctorNamesTheSchemasThatHaveTables(t *testing.T) {
	eachEmpty(t, postgres, func(t *testing.T, tg target.Target) {
		verdict := func() string {
			findings := admin.Doctor(bounded(t), tg.Connect(t).Handle)
			return findings[slices.IndexFunc(findings, func(f admin.Finding) bool { return f.Check == "schema" })].Detail
		}
		install(t, tg, "Locks")
		require.Contains(t, verdict(), `there are in ["Locks"]; pass --schema`)
		install(t, tg, "public")
		require.Contains(t, verdict(), `["public" "Locks"] each have a set`)
	})
}
