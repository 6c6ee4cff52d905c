package cron

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/scheduler"
)

func TestRerunOfAMissedTick(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		operator, worker := newInstance(t, tg), newInstance(t, tg)
		spec, tick := daily(7 * time.Hour)
		runs := worker.add("j", spec)
		require.NoError(t, worker.Resume(t.Context(), "j")) // makes the job known
		worker.overdueSince(tick)
		stop := worker.start()
		operator.await("j", 1, scheduler.Missed)
		require.NoError(t, stop())

		require.NoError(t, operator.Pause(t.Context(), "j"))
		for range 2 { // the second adds nothing
			require.NoError(t, operator.Rerun(t.Context(), "j", tick.In(time.FixedZone("far", 9*3600))))
		}
		require.Equal(t, []scheduler.Outcome{scheduler.Missed, scheduler.Pending}, outcomes(operator.history("j")))
		worker.start()
		require.Equal(t, scheduler.Run{Job: "j", Location: time.UTC, Tick: tick, Attempt: 1, OnDemand: true}, await.Value(t, runs))
		operator.await("j", 1, scheduler.Succeeded)

		require.NoError(t, worker.Rerun(t.Context(), "j", tick))
		require.Equal(t, scheduler.Run{Job: "j", Location: time.UTC, Tick: tick, Attempt: 2, OnDemand: true}, await.Value(t, runs))
		require.Equal(t, []scheduler.Outcome{scheduler.Missed, scheduler.Succeeded, scheduler.Succeeded}, outcomes(operator.await("j", 2, scheduler.Succeeded)))
		job := operator.jobs()[0]
		require.True(t, job.Paused)
		require.Equal(t, tick.Add(24*time.Hour), job.Next)
	})
}

func TestRerunRefusals(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		spec, tick := daily(time.Hour)
		in.store("j", "k", spec, "")
		require.ErrorIs(t, in.Rerun(t.Context(), "other", tick), scheduler.ErrUnknownJob)
		require.ErrorContains(t, in.Rerun(t.Context(), "j", tick.Add(24*time.Hour)), "has not come yet")
		require.ErrorContains(t, in.Rerun(t.Context(), "j", tick.Add(time.Minute)), "the one before it is "+tick.Format(time.RFC3339))
		for _, ancient := range []time.Time{{}, tick.AddDate(-100, 0, 0)} {
			require.ErrorContains(t, in.Rerun(t.Context(), "j", ancient), "before 1970")
		}
		require.Empty(t, in.history("j"))
	})
}
