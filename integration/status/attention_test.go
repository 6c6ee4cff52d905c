package status

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/dashboard"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/scheduler"
)

func TestNothingHidesAnOldFailure(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL, servers.MariaDB, target.SQLite), func(t *testing.T, tg target.Target) {
		a, s, now := newApp(t, tg, ""), newSite(t, tg, dashboard.Read), time.Now().Truncate(time.Second)
		const day = 24 * time.Hour
		var jobs, runs [][]any
		job := func(name string, age time.Duration, outcomes ...scheduler.Outcome) {
			jobs = append(jobs, a.jobRow(name, yearly, now))
			for i, outcome := range outcomes {
				runs = append(runs, a.runRow(name, now.Add(time.Duration(i)*time.Second-age), outcome))
			}
		}
		job("weekly", 6*day, scheduler.Succeeded, scheduler.Missed, scheduler.Crashed, scheduler.Skipped)
		const startTime = 11
		runs[1][startTime] = runs[2][startTime] // as a late instance records missed ticks when it starts the last one
		job("just mended", time.Hour, scheduler.Missed, scheduler.Succeeded)
		// Its success is no longer among its recent records.
		job("slow", 2*day, scheduler.TimedOut, scheduler.Succeeded)
		for i := range 20 {
			runs = append(runs, a.runRow("slow", now.Add(time.Duration(-i)*time.Minute), scheduler.Skipped))
		}
		mended := target.Numbered("mended%02d", 60)
		for _, name := range mended {
			job(name, 3*day, scheduler.Failed, scheduler.Succeeded)
			runs = append(runs, a.runRow("deleted "+name, now, scheduler.Failed))
		}
		job("unscheduled", time.Hour, scheduler.Failed)
		job("busy", 0)
		for i := range 10_010 {
			runs = append(runs, a.runRow("busy", now.Add(time.Duration(-i)*time.Second), scheduler.Succeeded))
		}
		a.insert(t, jobColumns, len(jobs), func(i int) []any { return jobs[i] })
		a.insert(t, runColumns, len(runs), func(i int) []any { return runs[i] })
		require.NoError(t, a.cron.Unschedule(t.Context(), "unscheduled"))

		page := text(s.get(t, ""))
		require.Contains(t, page, " 2 Failed or missed jobs")
		require.Regexp(t, `weekly [^!]* ago ! Crashed .* just mended [^,]* ago, and has succeeded since ○ Missed`, page)
		require.Equal(t, append([]string{"weekly", "just mended", "slow"}, mended...), s.walk(t, "jobs?show=failed"))
		require.Equal(t, mended[50:], s.walk(t, "jobs?show=failed&q=mended5"))
	})
}

// With no instance left, nobody records the run as crashed.
func TestJobWhoseOnlyInstanceDiedInARunIsOverdue(t *testing.T) {
	t.Parallel()
	tg := target.New(t, sqlite)
	a, s := newApp(t, tg, ""), newSite(t, tg, dashboard.Read)
	began := time.Now().Add(-3 * time.Hour)
	a.insert(t, jobColumns, 2, func(i int) []any {
		return [][]any{a.jobRow("died", "0 * * * *", began), a.jobRow("long", yearly, time.Now())}[i]
	})
	a.insert(t, runColumns, 2, func(i int) []any { return a.runRow([]string{"died", "long"}[i], began, scheduler.Running) })
	a.MustExec(t, "UPDATE sqllock_runs SET expire_time = ?", int64(math.MaxInt64))
	require.Contains(t, text(s.get(t, "")), " 1 Overdue jobs")
	require.Equal(t, []string{"died"}, s.walk(t, "jobs?show=overdue"))
	a.hold(t, "lock")
	require.Contains(t, text(s.get(t, "jobs")), "long ▸ Running")
}
