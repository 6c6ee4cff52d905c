package cron

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/scheduler"
)

func TestARollingDeployUsesUpNothing(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		const stopped, failed = 4, 5
		started := make(chan struct{}, 1)
		var in *instance
		for attempt := 1; attempt <= failed; attempt++ {
			in = newInstance(t, tg, scheduler.WithGrace(0))
			require.NoError(t, in.AddTx("invoice", rarely, func(ctx context.Context, _ *sql.Tx, run scheduler.Run) error {
				switch {
				case run.Attempt <= stopped:
					started <- struct{}{}
					<-ctx.Done()
					return ctx.Err()
				case run.Attempt == failed:
					return errors.New("a passing error")
				}
				return nil
			}, scheduler.WithRetries(1, 0)))
			if attempt == 1 {
				require.NoError(t, in.RunNow(t.Context(), "invoice"))
			}
			if stop := in.start(); attempt <= stopped {
				await.Value(t, started)
				require.NoError(t, stop())
			}
		}
		want := append(slices.Repeat([]scheduler.Outcome{scheduler.Stopped}, stopped), scheduler.Failed, scheduler.Succeeded)
		require.Equal(t, want, outcomes(in.await("invoice", 1, scheduler.Succeeded)))
	})
}

func TestPreviousOutlastsTheRecordsAndAChangeOfSpec(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		ctx, in := t.Context(), newInstance(t, tg)
		runs := in.handle("k")
		now := time.Now().UTC().Truncate(time.Second)
		dailyAt := func(t time.Time) string { return fmt.Sprintf("%d %d %d * * *", t.Second(), t.Minute(), t.Hour()) }
		yesterday := now.Add(-21 * time.Hour)
		in.store("invoice", "k", dailyAt(yesterday), "")
		in.start()
		rerun := func(tick time.Time, succeeded int) scheduler.Run {
			require.NoError(t, in.Rerun(ctx, "invoice", tick))
			in.await("invoice", succeeded, scheduler.Succeeded)
			return await.Value(t, runs)
		}
		require.Zero(t, rerun(yesterday.AddDate(0, 0, -2), 1).Previous)
		require.Equal(t, yesterday.AddDate(0, 0, -2), rerun(yesterday, 2).Previous)
		require.Equal(t, yesterday.AddDate(0, 0, -2), rerun(yesterday.AddDate(0, 0, -1), 3).Previous)

		in.MustExec(t, "DELETE FROM sqllock_runs WHERE outcome = 'succeeded'")
		in.store("invoice", "k", dailyAt(now.Add(-2*time.Hour)), "") // 43 hours after the last run
		open := in.jobs()[0].Open
		require.Len(t, open, 1)
		require.Equal(t, yesterday.AddDate(0, 0, 1), open[0].Tick)

		require.NoError(t, in.RunNow(ctx, "invoice"))
		require.Equal(t, yesterday, await.Value(t, runs).Previous)
		require.NoError(t, in.Unschedule(ctx, "invoice"))
		await.Until(t, "the job has left only its history", func() bool {
			return in.Int(t, "SELECT count(*) FROM sqllock_runs WHERE outcome <> 'succeeded'") == 0
		})
	})
}

func TestWhatAnInstanceCannotReadIsReported(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		in.store("tenant", "k", everySecond, "")
		in.MustExec(t, in.SQL("UPDATE sqllock_schedules SET spec = ?, pending = 1"), []byte("CRON_TZ=Mars/Olympus @daily"))
		in.MustExec(t, in.SQL("INSERT INTO sqllock_schedulers VALUES (?, ?, 1, 9000000000000000000)"), []byte(keys.Within("", "other/0")), []byte("[{"))
		in.handle("k")
		healthy := in.add("healthy", everySecond)
		in.start()
		await.Value(t, healthy)
		await.Until(t, "the doctor names both", func() bool {
			findings, err := admin.Inspect(t.Context(), in.Client.Handle)
			require.NoError(t, err)
			text := fmt.Sprint(slices.DeleteFunc(findings, func(f admin.Finding) bool { return f.Level != admin.Bad }))
			return strings.Contains(text, `job "tenant"`) && strings.Contains(text, "unknown time zone") && strings.Contains(text, "other/0")
		})
	})
}
