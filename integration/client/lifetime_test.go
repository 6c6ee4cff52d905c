package client

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/sqllocktest"
	"github.com/sqllock/sqllock/tasks"
)

func migrate(ctx context.Context, tx *sql.Tx) error {
	_, err := tx.ExecContext(ctx, "INSERT INTO migrated VALUES (1)")
	return err
}

// migrator stops in the middle of RunOnce.
func migrator(args []string) error {
	db, err := dburl.Open(args[0])
	if err != nil {
		return err
	}
	c, err := sqllock.Open(context.Background(), db.Handle, sqllock.WithNamespace("shop"))
	if err != nil {
		return err
	}
	return c.RunOnce(context.Background(), "backfill", func(ctx context.Context, tx *sql.Tx) error {
		if err := migrate(ctx, tx); err != nil {
			return err
		}
		fmt.Println("migrating")
		time.Sleep(time.Hour)
		return nil
	})
}

func TestRunOnceAfterACrash(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		replicas := []replica{open(t, tg), open(t, tg)}
		replicas[0].pool.MustExec(t, "CREATE TABLE migrated (n INT)")
		first := proc.Start(t, "migrator", tg.ForQueries().URL())
		first.Expect("migrating", await.Patience)

		var calls []<-chan error
		for _, r := range replicas {
			calls = append(calls, await.Go(func() error {
				var n int
				err := r.RunOnce(t.Context(), "backfill", migrate)
				if err == nil {
					err = r.pool.QueryRowContext(t.Context(), "SELECT count(*) FROM migrated").Scan(&n)
				}
				if err == nil && n != 1 {
					return fmt.Errorf("it returned with %d migrations committed", n)
				}
				return err
			}))
		}
		first.Kill()
		for _, call := range calls {
			require.NoError(t, await.Value(t, call))
		}
	})
}

func TestCheckNamesTheCause(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, direct target.Target) {
		ctx := t.Context()
		tg, network := direct.Proxied(t)
		r := open(t, tg)
		ready := func() bool { return r.Check(ctx) == nil }
		await.Until(t, "it is ready", ready)

		network.Drop()
		require.ErrorIs(t, r.Check(ctx), lock.ErrUnavailable)
		network.Heal()
		await.Until(t, "it is ready again", ready)

		direct.Connect(t).MustExec(t, "DROP TABLE sqllock_task_requests")
		await.Until(t, "it has seen the schema", func() bool { return errors.Is(r.Check(ctx), sqldb.ErrNoSchema) })
		_, err := sqllock.Open(ctx, r.pool.Handle, sqllock.WithoutMigrations())
		require.ErrorIs(t, err, sqldb.ErrNoSchema)
		require.ErrorContains(t, err, "sqllock_task_requests")

		require.ErrorIs(t, r.Run(ctx), sqldb.ErrNoSchema, "the queue's failure also ends the scheduler")
		require.ErrorContains(t, r.Check(ctx), "have stopped")
	})
}

func TestATestOnItsOwnDatabase(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		const invoice, receipt = scheduler.Kind[int]("invoice"), tasks.Kind[int]("receipt")
		db := sqllocktest.On(t, tg.Connect(t).Handle)
		c := db.Client()
		var sent []int
		require.NoError(t, invoice.HandleTx(c.Cron, func(ctx context.Context, _ *sql.Tx, run scheduler.Run, tenant int) error {
			if tx, _ := pgdb.TxFrom(ctx); tg.Kind.IsPostgres() {
				if _, err := tx.Exec(ctx, "SELECT 1"); err != nil {
					return err
				}
			}
			return receipt.Enqueue(ctx, c.Tasks, "", tenant+run.Tick.Year())
		}))
		require.NoError(t, receipt.Handle(c.Tasks, func(_ context.Context, _ tasks.Task, n int) error {
			sent = append(sent, n)
			return nil
		}))
		require.NoError(t, invoice.Schedule(t.Context(), c.Cron, "tenant 7", "@yearly", 70000))

		first, second := db.Fire("tenant 7"), db.Fire("tenant 7")
		require.Equal(t, first.AddDate(1, 0, 0), second)
		require.NoError(t, receipt.Enqueue(t.Context(), c.Tasks, "", 1))
		db.Advance(0)
		require.Equal(t, []int{70000 + first.Year(), 70000 + second.Year(), 1}, sent)
	})
}

func TestCheckFindsAServerThatHasStoppedTakingWrites(t *testing.T) {
	t.Parallel()
	tg := target.On(t, "uniquekey", servers.Start(t, servers.MariaDB))
	r := open(t, tg)
	require.NoError(t, r.Check(t.Context()))
	_, err := tg.Server.Admin().Open(t).ExecContext(t.Context(), "SET GLOBAL read_only = 1")
	require.NoError(t, err)
	require.ErrorIs(t, r.Check(t.Context()), lock.ErrUnsupported)
}

func TestCloseStopsWrappedJobsAsItStopsRun(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		ctx := t.Context()
		r, observer := open(t, tg), open(t, tg)
		r.pool.SetMaxOpenConns(2) // which leaves jobs one place
		tick := time.Now().UTC().Add(-10 * time.Minute).Truncate(time.Minute)
		spec := fmt.Sprintf("%d %d * * *", tick.Minute(), tick.Hour())
		call := func(name string, tick time.Time, first func(context.Context)) <-chan error {
			job, err := r.Cron.Wrap(name, spec, func(ctx context.Context, _ scheduler.Run) error {
				first(ctx)
				tx, err := r.pool.BeginTx(ctx, nil)
				if err != nil {
					return err
				}
				return errors.Join(scheduler.Complete(ctx, tx), tx.Commit())
			}, scheduler.Transactional())
			require.NoError(t, err)
			return await.Go(func() error { return job.RunTick(ctx, tick) })
		}
		outcomes := func(name string) (all []scheduler.Outcome) {
			records, _ := observer.Cron.History(ctx, scheduler.Query{Job: name})
			for _, record := range records {
				all = append(all, record.Outcome)
			}
			return all
		}
		never := func(context.Context) { t.Error("a job was started during the shutdown") }

		started, finish := make(chan struct{}), make(chan struct{})
		running := call("running", tick, func(ctx context.Context) {
			close(started)
			select {
			case <-finish:
			case <-ctx.Done():
			}
		})
		await.Value(t, started)
		queued, early := call("queued", tick, never), call("early", tick.Add(24*time.Hour), never)
		await.Until(t, "it waits for a place", func() bool { return len(outcomes("queued")) > 0 })

		closed := await.Go(func() error { return r.Close(ctx) })
		require.ErrorIs(t, await.Value(t, queued), lock.ErrClosed)
		require.ErrorIs(t, await.Value(t, early), lock.ErrClosed)
		require.ErrorIs(t, await.Value(t, call("late", tick, never)), lock.ErrClosed)
		require.Empty(t, closed, "Close did not wait for the job")
		close(finish)
		require.NoError(t, errors.Join(await.Value(t, running), await.Value(t, closed)))
		require.Equal(t, []scheduler.Outcome{scheduler.Succeeded}, outcomes("running"))
		require.Equal(t, []scheduler.Outcome{scheduler.Pending}, outcomes("queued"))
	})
}

func TestCloseCancelsAWrappedJobAfterTheGracePeriod(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		r := open(t, tg, sqllock.WithGrace(10*time.Millisecond))
		started := make(chan struct{})
		job, err := r.Cron.Wrap("export", "@every 1s", func(ctx context.Context, _ scheduler.Run) error {
			close(started)
			<-ctx.Done()
			return ctx.Err()
		}, scheduler.WithRetries(1, time.Hour))
		require.NoError(t, err)
		call := await.Go(func() error { return job.RunContext(t.Context()) })
		await.Value(t, started)
		require.NoError(t, r.Close(t.Context()))
		require.ErrorIs(t, await.Value(t, call), lock.ErrClosed)

		records, err := open(t, tg).Cron.History(t.Context(), scheduler.Query{Job: "export"})
		require.NoError(t, err)
		require.True(t, slices.ContainsFunc(records, func(r scheduler.Record) bool { return r.Outcome == scheduler.Stopped }), records)
	})
}

func TestCloseLeavesAWrappedJobThatIgnoresItsContext(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		r := open(t, tg, sqllock.WithGrace(0), sqllock.WithTTL(3*time.Second))
		started, finish := make(chan struct{}), make(chan struct{})
		defer close(finish)
		job, err := r.Cron.Wrap("export", "@every 1s", func(context.Context, scheduler.Run) error {
			close(started)
			<-finish
			return nil
		})
		require.NoError(t, err)
		call := await.Go(func() error { return job.RunContext(t.Context()) })
		await.Value(t, started)
		require.NoError(t, await.Value(t, await.Go(func() error { return r.Close(t.Context()) })))
		require.EqualError(t, await.Value(t, call), "sqllock: a run ignored its context and was left running")
	})
}
