package cron

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/scheduler"
)

// shiftClock sets a Postgres database's clock to start from now. It returns
// how far that is from this host's clock.
func shiftClock(t *testing.T, tg target.Target, now time.Time) time.Duration {
	offset := time.Until(now)
	tg.ShiftClock(t, offset)
	return offset
}

func onPostgres(t *testing.T) target.Target {
	t.Parallel()
	return target.New(t, target.Pair{Strategy: "uniquekey", Kind: servers.Postgres})
}

func TestDatabaseClockDecides(t *testing.T) {
	t.Parallel()
	for _, skew := range []time.Duration{-7 * time.Minute, 7 * time.Minute} {
		t.Run(skew.String(), func(t *testing.T) {
			tg := onPostgres(t)
			offset := shiftClock(t, tg, time.Now().Add(skew))
			began := time.Now().Add(offset)
			a, b := newInstance(t, tg), newInstance(t, tg)
			runsA, runsB := a.add("j", everySecond), b.add("j", everySecond)
			a.start()
			b.start()
			seen := map[time.Time]bool{}
			for range 3 {
				var run scheduler.Run
				select {
				case run = <-runsA:
				case run = <-runsB:
				case <-time.After(patience):
				}
				require.WithinRange(t, run.Tick, began, time.Now().Add(offset))
				require.False(t, seen[run.Tick])
				seen[run.Tick] = true
			}
		})
	}
}

func TestRunsOnTheDayTheClocksGoForward(t *testing.T) {
	tg := onPostgres(t)
	const spec = "CRON_TZ=America/New_York 0 2 * * *"
	change := time.Date(2026, time.March, 8, 7, 0, 0, 0, time.UTC)
	shiftClock(t, tg, change.Add(-time.Hour))
	in := newInstance(t, tg)
	runs := in.add("j", spec)
	require.NoError(t, in.Resume(t.Context(), "j")) // makes the job known
	shiftClock(t, tg, change.Add(-time.Second))
	in.start()
	require.Equal(t, change, await.Value(t, runs).Tick)
}

func TestRunsOnceOnTheDayTheClocksGoBack(t *testing.T) {
	tg := onPostgres(t)
	first := time.Date(2026, time.November, 1, 5, 30, 0, 0, time.UTC) // 01:30 comes again an hour later
	shiftClock(t, tg, first.Add(-time.Hour))
	in := newInstance(t, tg)
	in.add("daily", "CRON_TZ=America/New_York 30 1 * * *")
	hourly := in.add("hourly", "CRON_TZ=America/New_York 30 * * * *")
	for _, name := range []string{"daily", "hourly"} {
		require.NoError(t, in.Resume(t.Context(), name))
	}
	for _, tick := range []time.Time{first, first.Add(time.Hour)} {
		shiftClock(t, tg, tick)
		stop := in.start()
		require.Equal(t, tick, await.Value(t, hourly).Tick)
		in.await("daily", 1, scheduler.Succeeded)
		require.NoError(t, stop())
	}
	require.Len(t, in.history("daily"), 1)
	jobs, err := in.Jobs(t.Context())
	require.NoError(t, err)
	require.Equal(t, first.Add(25*time.Hour), jobs[0].Next)
}

func TestATickThatRanLateUnderAFastClockIsNotAlsoMissed(t *testing.T) {
	t.Parallel()
	for name, downtime := range map[string]time.Duration{"alone": time.Minute, "after a missed one": 90 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			tg := onPostgres(t)
			tick := time.Now().UTC().Truncate(time.Hour)
			in := clockedInstance(t, tg, "@hourly", tick.Add(-downtime))
			in.runAt(tick.Add(20*time.Minute), 1)
			in.lookAt(tick.Add(10 * time.Minute))
			records := in.runAt(tick.Add(time.Hour), 2)
			requireAccounted(t, records, time.Hour)
			for _, missed := range with(records, scheduler.Missed) {
				require.True(t, missed.LastTick.Before(tick), records)
			}
		})
	}
}

func TestATickThatAFastClockPassedOverStillRuns(t *testing.T) {
	tg := onPostgres(t)
	tick := time.Now().UTC().Truncate(time.Hour)
	in := clockedInstance(t, tg, "@hourly", tick.Add(-time.Minute))
	in.runAt(tick.Add(time.Hour+time.Minute), 1)
	records := in.runAt(tick.Add(5*time.Minute), 2)
	require.Equal(t, []scheduler.Outcome{scheduler.Succeeded, scheduler.Succeeded}, outcomes(records))
	require.Equal(t, tick, records[0].Tick)
}

// A clocked instance has one job, "j", and looks at it only at the times that a test sets.
type clocked struct {
	*instance
	target target.Target
}

func clockedInstance(t *testing.T, tg target.Target, spec string, now time.Time) clocked {
	shiftClock(t, tg, now)
	in := clocked{newInstance(t, tg), tg}
	in.add("j", spec)
	in.lookAt(now)
	return in
}

func (in clocked) lookAt(now time.Time) {
	shiftClock(in.t, in.target, now)
	require.NoError(in.t, in.Resume(in.t.Context(), "j"))
}

// runAt returns the history once it has so many successes.
func (in clocked) runAt(now time.Time, successes int) []scheduler.Record {
	shiftClock(in.t, in.target, now)
	stop := in.start()
	records := in.await("j", successes, scheduler.Succeeded)
	require.NoError(in.t, stop())
	return records
}

// MySQL lets a session stop its clock. By the host's, all these ticks are years overdue.
func TestStoppedDatabaseClock(t *testing.T) {
	target.Each(t, target.Databases(servers.MySQL, servers.MariaDB), func(t *testing.T, tg target.Target) {
		tick := time.Date(2001, time.April, 1, 2, 30, 0, 0, time.UTC)
		at := func(now time.Time) *instance {
			tg := tg
			tg.Server = tg.Server.With("timestamp", fmt.Sprint(now.Unix())).With("time_zone", "'-08:00'")
			in := newInstance(t, tg)
			in.add("j", "* * * * *")
			return in
		}
		require.NoError(t, at(tick.Add(-time.Second)).Resume(t.Context(), "j"))
		in := at(tick.Add(59 * time.Second))
		stop := in.start()
		in.await("j", 1, scheduler.Succeeded)
		require.NoError(t, stop())
		records := in.history("j")
		require.Len(t, records, 1)
		require.Equal(t, tick, records[0].Tick)
	})
}

// daily returns a spec whose latest tick was about ago, and that tick.
func daily(ago time.Duration) (string, time.Time) {
	tick := time.Now().UTC().Add(-ago).Truncate(time.Minute)
	return fmt.Sprintf("%d %d * * *", tick.Minute(), tick.Hour()), tick
}

func TestDowntime(t *testing.T) {
	const day = 24 * time.Hour
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		recent, recentTick := daily(10 * time.Minute)
		old, oldTick := daily(7 * time.Hour) // beyond a quarter of its interval
		in.add("recent", recent)
		in.add("old", old)
		caughtUp := in.add("catch up", old, scheduler.WithCatchUp(3, 7*day))
		for _, name := range []string{"recent", "old", "catch up"} {
			require.NoError(t, in.Resume(t.Context(), name))
		}
		in.MustExec(t, "UPDATE sqllock_jobs SET last_tick = ?", time.Now().Add(-5*day).UnixMicro())
		in.add("new", recent)
		in.start()

		type stretch struct {
			outcome     scheduler.Outcome
			first, last time.Time
		}
		stretches := func(records []scheduler.Record) (all []stretch) {
			for _, r := range records {
				all = append(all, stretch{r.Outcome, r.Tick, r.LastTick})
			}
			return all
		}
		require.Equal(t, []stretch{
			{scheduler.Missed, recentTick.Add(-4 * day), recentTick.Add(-day)},
			{scheduler.Succeeded, recentTick, recentTick},
		}, stretches(in.await("recent", 1, scheduler.Succeeded)))
		require.Equal(t, []stretch{{scheduler.Missed, oldTick.Add(-4 * day), oldTick}}, stretches(in.await("old", 1, scheduler.Missed)))
		require.Equal(t, stretch{scheduler.Missed, oldTick.Add(-4 * day), oldTick.Add(-3 * day)}, stretches(in.await("catch up", 3, scheduler.Succeeded))[0])
		for days := 2; days >= 0; days-- {
			require.Equal(t, oldTick.Add(-time.Duration(days)*day), await.Value(t, caughtUp).Tick)
		}

		in.awaitSpec("new", recent)
		jobs, err := in.Jobs(t.Context())
		require.NoError(t, err)
		require.Equal(t, "new", jobs[1].Name)
		require.Equal(t, recentTick.Add(day), jobs[1].Next)
		require.Empty(t, in.history("new"))
	})
}

func TestTrimmedTickDoesNotRunAgain(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg, scheduler.WithHistory(time.Nanosecond))
		runs := in.add("j", everySecond, scheduler.WithCatchUp(100, time.Hour))
		stop := in.start()
		last := await.Value(t, runs).Tick
		require.NoError(t, stop())
		for len(runs) > 0 {
			last = (<-runs).Tick
		}
		require.Eventually(t, func() bool {
			_, err := reaper.Once(t.Context(), in.Client.Handle)
			return err == nil && len(in.history("j")) == 0
		}, patience, 10*time.Millisecond)

		in.start()
		require.Equal(t, last.Add(time.Second), await.Value(t, runs).Tick)
	})
}
