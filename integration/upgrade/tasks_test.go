package upgrade

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
)

func (s *site) awaitEffects(pattern string, n int) {
	s.t.Helper()
	await.Until(s.t, fmt.Sprintf("%s has had %d effects", pattern, n), func() bool { return s.effects(pattern) >= n })
}

func TestTasksAreReadBackAndShared(t *testing.T) {
	eachSite(t, everyDatabase, func(t *testing.T, s *site) {
		s.old.do("enqueue", "done", "done", "once")
		s.old.do("enqueue", "postponed", "postponed", "later")
		s.old.do("enqueue", "failing", "fatal")
		s.old.do("work")
		s.awaitEffects("done", 1)
		await.Until(t, "a task is dead", func() bool { return strings.Contains(s.old.do("tasks"), "failing dead") })
		s.old.do("stop-work")
		s.old.do("enqueue", "unmerged", "unmerged")
		before := s.old.do("tasks")
		require.Contains(t, before, "postponed delayed")

		today := s.upgrade()
		today.expect(before, "tasks")
		today.do("enqueue", "done", "done", "once")
		today.do("retry", "failing")
		today.do("work")
		s.awaitEffects("unmerged", 1)
		s.awaitEffects("fatal", 1)

		const rounds = 10
		restarted := s.start(released)
		restarted.do("work")
		for round := range rounds {
			name := fmt.Sprint("shared", round)
			restarted.do("enqueue", name, name, "once")
			today.do("enqueue", name, name, "once")
		}
		s.awaitEffects("shared%", rounds)
		today.do("stop-work")
		today.do("enqueue", "rollback", "rollback")
		s.awaitEffects("rollback", 1)

		// The released worker leaves ordered requests alone.
		for _, step := range []string{"ordered1", "ordered2", "ordered3"} {
			today.do("enqueue-ordered", "customer", step)
		}
		today.do("enqueue", "afterwards", "afterwards")
		s.awaitEffects("afterwards", 1)
		require.Zero(t, s.effects("ordered%"))
		s.start(current).do("work")
		s.awaitEffects("ordered%", 3)
		restarted.do("stop-work")
		s.requireNothingRanTwice()
		require.Zero(t, s.effects("postponed"))
	})
}
