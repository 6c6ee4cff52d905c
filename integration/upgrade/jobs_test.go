package upgrade

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
)

const (
	everySecond = "@every 1s"
	leapDay     = "CRON_TZ=Europe/Berlin 0 2 29 2 *"
)

// awaitRuns waits until a job has had n more effects.
func (s *site) awaitRuns(job string, n int) {
	s.t.Helper()
	want := s.effects(job+"@%") + n
	await.Until(s.t, fmt.Sprintf("%s has run %d times", job, want), func() bool { return s.effects(job+"@%") >= want })
}

func (w *worker) awaitOutcome(job, outcome string) {
	w.t.Helper()
	await.Until(w.t, job+" has "+outcome, func() bool { return strings.Contains(w.do("history", job), " "+outcome+" ") })
}

func TestJobsAndHistoryAreReadBack(t *testing.T) {
	eachRelease(t, func(t *testing.T, s *site) {
		jobs := map[string]string{
			"plain": "plain " + everySecond, "tx": "tx " + everySecond, "paused": "plain " + everySecond,
			"failing": "failing " + leapDay, "requested": "plain " + leapDay,
		}
		start := func(w *worker) {
			for name, definition := range jobs {
				w.do("add", name, definition)
			}
			w.do("start")
		}
		stored := func(w *worker) map[string]string {
			all := map[string]string{"": w.do("jobs")}
			for name := range jobs {
				all[name] = w.do("history", name)
			}
			return all
		}

		if s.old.build == first {
			s.old.do("add", "bygone", "plain", "0 0 9 ? 2 2") // a spec that no later release accepts
		}
		start(s.old)
		for _, name := range []string{"plain", "tx", "paused"} {
			s.old.awaitOutcome(name, "succeeded")
		}
		s.old.do("run-now", "failing")
		s.old.awaitOutcome("failing", "failed")
		s.old.do("stop")
		s.old.do("pause", "paused")
		s.old.do("run-now", "requested")
		before, runsBeforePause := stored(s.old), s.effects("paused@%")
		require.Equal(t, s.old.build == first, strings.Contains(before[""], "bygone"))

		today := s.upgrade()
		require.Equal(t, before, stored(today))

		start(today)
		today.awaitOutcome("requested", "succeeded")
		s.awaitRuns("plain", 1)
		s.awaitRuns("tx", 1)
		require.Equal(t, runsBeforePause, s.effects("paused@%"))
		today.do("resume", "paused")
		today.awaitOutcome("paused", "paused")
		today.do("stop")
		s.requireNothingRanTwice()
		if s.old.build == released {
			require.Equal(t, stored(today), stored(s.old), "the release reads what today's build wrote")
		}
	})
}

func TestStoredSchedulesAreReadBack(t *testing.T) {
	eachSite(t, everyDatabase, func(t *testing.T, s *site) {
		s.old.do("schedule", "often", "année", everySecond)
		s.old.do("schedule", "seldom", "leap", leapDay)
		s.old.do("run-now", "seldom")
		before := s.old.do("schedules")
		require.Contains(t, before, `kind=stored arg="année"`)

		today := s.upgrade()
		today.expect(before, "schedules")
		today.do("handle-stored")
		today.do("start")
		s.awaitEffects("leap@%", 1)
		s.awaitEffects("année@%", 1)
		s.old.do("schedule", "often", "changed", everySecond)
		s.awaitEffects("changed@%", 1)
		today.do("stop")
		s.requireNothingRanTwice()
		s.old.expect(today.do("schedules"), "schedules")
	})
}

func TestNoTickRunsTwice(t *testing.T) {
	eachSite(t, everyStrategy, func(t *testing.T, s *site) {
		jobs := []string{"plain", "tx", "slow"}
		// join returns once a job that only w has shows that its scheduler is at work.
		join := func(w *worker, own string) {
			for _, kind := range jobs {
				w.do("add", kind, kind, everySecond)
			}
			w.do("add", own, "plain", everySecond)
			w.do("start")
			s.awaitRuns(own, 1)
		}

		join(s.old, "old")
		today := s.upgrade()
		join(today, "today")
		s.awaitRuns("tx", 3)
		s.old.do("stop")
		s.awaitRuns("tx", 1)

		// The deploy is rolled back.
		restarted := s.start(released)
		join(restarted, "restarted")
		s.awaitRuns("tx", 2)
		today.do("stop")
		s.awaitRuns("tx", 1)
		restarted.do("stop")

		s.requireNothingRanTwice()
		for _, job := range jobs {
			history := today.do("history", job)
			require.NotRegexp(t, " (failed|crashed|running) ", history)
			require.Contains(t, history, " succeeded ")
			require.Equal(t, s.effects(job+"@%"), strings.Count(history, " succeeded "), history)
		}
	})
}
