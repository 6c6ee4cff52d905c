package cron

import (
	"context"
	"database/sql"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/host"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
)

func TestRetriesCoverErrorsPanicsAndTimeouts(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		heard := make(chan scheduler.Record, 10)
		in := newInstance(t, tg, scheduler.WithHook(func(r scheduler.Record) { heard <- r }))
		const backoff, text = 100 * time.Millisecond, "it's \x00\xff 🔥"
		require.NoError(t, in.Add("j", rarely, func(ctx context.Context, run scheduler.Run) error {
			switch run.Attempt {
			case 1:
				return errors.New(text)
			case 2:
				panic("boom")
			case 3:
				<-ctx.Done()
				return ctx.Err()
			}
			return errors.New(strings.Repeat("x", 100_000))
		}, scheduler.WithRetries(3, backoff), scheduler.WithTimeout(time.Second)))
		require.NoError(t, in.RunNow(t.Context(), "j"))
		in.start()

		records := in.await("j", 3, scheduler.Failed)
		require.Equal(t, []scheduler.Outcome{scheduler.Failed, scheduler.Failed, scheduler.TimedOut, scheduler.Failed}, outcomes(records))
		require.Equal(t, text, records[0].Error)
		require.Contains(t, records[1].Error, "panic: boom")
		require.GreaterOrEqual(t, records[2].Duration, time.Second)
		require.Len(t, records[3].Error, 4096)
		for i, r := range records {
			require.Equal(t, []any{i + 1, host.Label(), true, records[0].Tick}, []any{r.Attempt, r.Instance, r.OnDemand, r.Tick})
			require.Equal(t, r.Outcome, await.Value(t, heard).Outcome)
			if i > 0 {
				require.GreaterOrEqual(t, r.Start.Sub(records[i-1].Start), backoff<<(i-1))
			}
		}
	})
}

func TestFailedTransactionLeavesNothing(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		in.MustExec(t, "CREATE TABLE effects (attempt BIGINT)")
		require.NoError(t, in.AddTx("j", rarely, func(ctx context.Context, tx *sql.Tx, run scheduler.Run) error {
			if _, err := tx.ExecContext(ctx, in.SQL("INSERT INTO effects VALUES (?)"), run.Attempt); err != nil {
				return err
			}
			switch run.Attempt {
			case 1:
				return errors.New("no")
			case 2:
				panic("no")
			}
			time.Sleep(ttl * 5 / 4) // on SQLite, nothing can be renewed meanwhile
			return nil
		}, scheduler.WithRetries(2, 0)))
		require.NoError(t, in.RunNow(t.Context(), "j"))
		stop := in.start()
		in.await("j", 1, scheduler.Succeeded)
		require.NoError(t, stop())

		records := in.history("j")
		require.Equal(t, []scheduler.Outcome{scheduler.Failed, scheduler.Failed, scheduler.Succeeded}, outcomes(records))
		require.Greater(t, records[2].Duration, ttl)
		require.EqualValues(t, 3, in.Int(t, "SELECT sum(attempt) FROM effects"))
	})
}

func TestLostCommitReplyIsNotRedone(t *testing.T) {
	target.Each(t, target.Pairs(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		proxied, link := tg.Proxied(t)
		in := newInstance(t, proxied)
		in.MustExec(t, "CREATE TABLE effects (attempt BIGINT)")
		lost := make(chan (<-chan struct{}), 3)
		require.NoError(t, in.AddTx("j", rarely, func(ctx context.Context, tx *sql.Tx, run scheduler.Run) error {
			_, err := tx.ExecContext(ctx, in.SQL("INSERT INTO effects VALUES (?)"), run.Attempt)
			lost <- link.LoseReply([]byte(map[servers.Kind]string{servers.Postgres: "commit\x00", servers.MySQL: "COMMIT"}[tg.Kind]))
			return err
		}))
		require.NoError(t, in.RunNow(t.Context(), "j"))
		stop := in.start()
		await.Value(t, await.Value(t, lost))
		require.NoError(t, stop())
		require.Equal(t, []scheduler.Outcome{scheduler.Succeeded}, outcomes(in.history("j")))
		require.EqualValues(t, 1, in.Int(t, "SELECT count(*) FROM effects"))
	})
}

func TestAllowOverlap(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		finish := make(chan struct{})
		var in *instance
		for range 2 {
			in = newInstance(t, tg)
			require.NoError(t, in.Add("j", everySecond, func(context.Context, scheduler.Run) error {
				select {
				case <-finish:
				case <-t.Context().Done():
				}
				return nil
			}, scheduler.AllowOverlap()))
			in.start()
		}
		in.await("j", 3, scheduler.Running)
		close(finish)
		records := in.await("j", 3, scheduler.Succeeded)
		requireAccounted(t, records, time.Second)
		require.Empty(t, with(records, scheduler.Skipped))
		require.Empty(t, with(records, scheduler.Crashed))
	})
}

func TestShutdownRenewsUntilTheJobReturns(t *testing.T) {
	target.Each(t, target.Pairs(servers.Postgres, target.SQLite), func(t *testing.T, tg target.Target) {
		leaving, staying := newInstance(t, tg), newInstance(t, tg)
		started, finish := make(chan struct{}, 10), make(chan struct{})
		require.NoError(t, leaving.Add("j", everySecond, func(ctx context.Context, _ scheduler.Run) error {
			started <- struct{}{}
			select {
			case <-finish:
			case <-ctx.Done():
			}
			return ctx.Err()
		}))
		stop := leaving.start()
		await.Value(t, started)
		runs := staying.add("j", everySecond)
		staying.start()
		stopped := make(chan error, 1)
		go func() { stopped <- stop() }()

		staying.await("j", 3, scheduler.Skipped) // longer than the TTL
		require.Empty(t, stopped)
		require.Empty(t, runs)
		close(finish)
		require.NoError(t, await.Value(t, stopped))
		await.Value(t, runs)
		require.Empty(t, started)
		require.Empty(t, with(staying.history("j"), scheduler.Crashed))
	})
}

func TestGracePeriodEnds(t *testing.T) {
	target.Each(t, target.Databases(servers.MariaDB), func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg, scheduler.WithGrace(100*time.Millisecond))
		started := make(chan struct{}, 2)
		for name, until := range map[string]func(context.Context) context.Context{
			"obeys":   func(ctx context.Context) context.Context { return ctx },
			"ignores": func(context.Context) context.Context { return t.Context() },
		} {
			require.NoError(t, in.Add(name, rarely, func(ctx context.Context, _ scheduler.Run) error {
				started <- struct{}{}
				<-until(ctx).Done()
				return ctx.Err()
			}))
			require.NoError(t, in.RunNow(t.Context(), name))
		}
		stop := in.start()
		await.Value(t, started)
		await.Value(t, started)
		require.ErrorContains(t, stop(), "ignored its context")
		for _, name := range []string{"obeys", "ignores"} {
			require.Equal(t, []scheduler.Outcome{scheduler.Crashed}, outcomes(in.history(name)))
			_, err := in.Locker(t).TryAcquire(t.Context(), "sqllock:job:"+name)
			require.NoError(t, err)
		}
	})
}

func TestRefusals(t *testing.T) {
	t.Parallel()
	in := newInstance(t, target.Empty(t, target.Pair{Strategy: "uniquekey", Kind: target.SQLite}))
	nothing := func(context.Context, scheduler.Run) error { return nil }
	require.NoError(t, in.Add("j", everySecond, nothing))
	require.ErrorContains(t, in.Add("j", everySecond, nothing), "already been added")
	require.ErrorContains(t, in.Add("", everySecond, nothing), "job name")
	require.ErrorContains(t, in.Add("k", "0 0 31 4 *", nothing), "never fires")
	require.ErrorContains(t, in.Add("k", everySecond, nil), "no function")
	require.ErrorContains(t, in.Add("k", everySecond, nothing, scheduler.WithCatchUp(0, time.Hour)), "catch-up")
	require.ErrorIs(t, in.Remove("k"), scheduler.ErrUnknownJob)
	require.ErrorContains(t, scheduler.Complete(t.Context(), nil), "Transactional")
	require.ErrorIs(t, in.Run(t.Context()), sqldb.ErrNoSchema)

	in = newInstance(t, target.New(t, target.Pair{Strategy: "advisory", Kind: servers.PgBouncer}))
	in.add("j", everySecond)
	require.ErrorIs(t, in.Run(t.Context()), lock.ErrUnsupported)
	require.ErrorIs(t, in.Pause(t.Context(), "k"), scheduler.ErrUnknownJob)
}

func TestTransactionalJobMustCallComplete(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		in.add("j", rarely, scheduler.Transactional(), scheduler.WithRetries(0, 0))
		require.NoError(t, in.RunNow(t.Context(), "j"))
		in.start()
		records := in.await("j", 1, scheduler.Failed)
		require.Len(t, records, 1)
		require.Contains(t, records[0].Error, "without calling scheduler.Complete")
	})
}
