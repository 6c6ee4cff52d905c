package scheduler_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqllocktest"
)

const day = 24 * time.Hour

func newCron(t *testing.T) (*sqllocktest.DB, *scheduler.Scheduler) {
	t.Parallel()
	db := sqllocktest.New(t)
	return db, db.Client(sqllock.WithLogger(slog.New(slog.DiscardHandler))).Cron
}

func TestPeriodsFromPreviousLeaveNoGap(t *testing.T) {
	db, cron := newCron(t)
	var covered []scheduler.Run
	var failure error
	require.NoError(t, cron.Add("invoice", "CRON_TZ=Asia/Tokyo @monthly", func(_ context.Context, run scheduler.Run) error {
		if failure == nil {
			covered = append(covered, run)
		}
		return failure
	}))
	db.Advance(70 * day)
	failure = errors.New("no")
	db.Advance(70 * day) // which outlasts the history
	failure = nil
	db.Advance(31 * day)
	require.NoError(t, cron.Pause(t.Context(), "invoice"))
	db.Advance(70 * day)
	require.NoError(t, cron.Resume(t.Context(), "invoice"))
	require.NoError(t, cron.RunNow(t.Context(), "invoice"))
	db.Advance(0)
	db.Jump(400 * day)
	db.Advance(31 * day)

	require.GreaterOrEqual(t, len(covered), 5)
	var previous time.Time
	for _, run := range covered {
		require.Equal(t, previous, run.Previous)
		require.Equal(t, "Asia/Tokyo", run.Location.String())
		previous = run.Tick
	}
}

func TestTransactionalJobsAreRetriedUntilTheirNextTick(t *testing.T) {
	db, cron := newCron(t)
	first, attempts := db.Now().Truncate(time.Minute).Add(time.Minute), map[string]int{}
	fail := func(_ context.Context, run scheduler.Run) error {
		if run.Tick.Equal(first) {
			attempts[run.Job]++
		}
		return errors.New("no")
	}
	failTx := func(ctx context.Context, _ *sql.Tx, run scheduler.Run) error { return fail(ctx, run) }
	require.NoError(t, errors.Join(
		cron.Add("plain", "* * * * *", fail),
		cron.AddTx("default", "* * * * *", failTx),
		cron.AddTx("none", "* * * * *", failTx, scheduler.WithRetries(0, 0)),
		cron.AddTx("longer", "* * * * *", failTx, scheduler.WithRetries(2, 40*time.Second)),
		cron.HandleTx("kind", failTx),
		cron.Schedule(t.Context(), scheduler.Entry{Name: "stored", Kind: "kind", Spec: "* * * * *"})))
	db.Advance(first.Sub(db.Now()) + 130*time.Second)
	// After 1, 3, 7, 15 and 31 seconds. The next would come after 63.
	require.Equal(t, map[string]int{"plain": 1, "default": 6, "stored": 6, "none": 1, "longer": 3}, attempts)
}

func TestPreviousOutlastsTheHistoryForARunOutOfOrder(t *testing.T) {
	db, cron := newCron(t)
	var runs []scheduler.Run
	require.NoError(t, cron.Add("invoice", "@monthly", func(_ context.Context, run scheduler.Run) error { runs = append(runs, run); return nil }))
	db.Advance(100 * day)
	latest := runs[len(runs)-1]
	_, err := db.Pool.ExecContext(t.Context(), "DELETE FROM sqllock_runs WHERE outcome = 'succeeded' AND tick < ?", latest.Tick.UnixMicro())
	require.NoError(t, err)
	for range 2 {
		require.NoError(t, cron.RunNow(t.Context(), "invoice"))
		db.Advance(time.Second)
	}
	require.NoError(t, cron.Rerun(t.Context(), "invoice", latest.Tick))
	db.Advance(0)
	require.Equal(t, latest.Tick, runs[len(runs)-1].Tick)
	require.Equal(t, latest.Tick.AddDate(0, -1, 0), runs[len(runs)-1].Previous)
}

func TestMissedTicksAreRerunInOrderAndOnce(t *testing.T) {
	db, cron := newCron(t)
	var reruns []time.Time
	require.NoError(t, cron.Add("report", "@hourly", func(_ context.Context, run scheduler.Run) error {
		if run.OnDemand {
			reruns = append(reruns, run.Tick)
		}
		return nil
	}))
	db.Advance(time.Hour)
	db.Jump(100 * day)
	db.Advance(time.Minute)
	history, err := cron.History(t.Context(), scheduler.Query{Job: "report"})
	require.NoError(t, err)
	missed := history[1]
	require.Equal(t, scheduler.Missed, missed.Outcome)
	hour := func(n int) time.Time { return missed.LastTick.Add(time.Duration(n) * time.Hour) }
	for cause, ends := range map[string][2]time.Time{
		"over 1000 ticks": {missed.Tick, hour(0)}, "before the first": {hour(0), hour(-1)},
	} {
		_, err := cron.RerunMissed(t.Context(), "report", ends[0], ends[1])
		require.ErrorIs(t, err, scheduler.ErrRerunRefused)
		require.ErrorContains(t, err, cause)
	}
	require.NoError(t, cron.Rerun(t.Context(), "report", hour(-1)))
	db.Advance(time.Second)
	for _, want := range []int{3, 0} {
		n, err := cron.RerunMissed(t.Context(), "report", hour(-3), hour(1))
		require.NoError(t, err)
		require.Equal(t, want, n)
		db.Advance(time.Second)
	}
	require.Equal(t, []time.Time{hour(-1), hour(-3), hour(-2), hour(0)}, reruns)
}

func TestOnlyTicksThatWereMissedAreRerun(t *testing.T) {
	db, cron := newCron(t)
	var reruns []int
	require.NoError(t, cron.Handle("k", func(_ context.Context, run scheduler.Run) error {
		if run.OnDemand {
			reruns = append(reruns, run.Tick.Hour())
		}
		return nil
	}))
	require.NoError(t, cron.Schedule(t.Context(), scheduler.Entry{Name: "j", Kind: "k", Spec: "0 2 * * *"}))
	db.Advance(3 * day)
	require.NoError(t, cron.Pause(t.Context(), "j"))
	db.Advance(2 * day)
	require.NoError(t, cron.Resume(t.Context(), "j"))
	require.NoError(t, cron.Schedule(t.Context(), scheduler.Entry{Name: "j", Kind: "k", Spec: "0 3 * * *"}))
	db.Advance(3 * day)
	_, err := cron.RerunMissed(t.Context(), "j", db.Now().Add(-45*day), db.Now())
	require.NoError(t, err)
	db.Advance(time.Second)
	require.Equal(t, []int{2, 2}, reruns)
}
