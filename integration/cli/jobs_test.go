package cli

import (
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/scheduler"
)

func TestJobsRerunAndDelete(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		h := newHost(t, tg)
		h.write("tab", "0 0 29 2 * echo $SQLLOCK_TICK >> ticks\n")
		cron := h.start("cron", "tab")
		await.Until(t, "the job is known", func() bool { return len(decode[[]job](h, "jobs")) == 1 })
		name := decode[[]job](h, "jobs")[0].Name

		const tick = "2024-02-29T00:00:00Z"
		h.run(64, "jobs", "rerun", name, "2024-02-29").prints("is not a time with its zone")
		h.run(64, "jobs", "rerun", "nope", tick).prints("no such job")
		refused := h.start("jobs", "rerun", name, "2024-03-01T00:00:00Z")
		require.NotZero(t, refused.status())
		refused.prints("the one before it is " + tick)

		h.run(0, "jobs", "pause", name)
		h.run(0, "jobs", "rerun", name, "2024-02-29T09:00:00+09:00")
		rerun := []record{{Outcome: "succeeded", OnDemand: true}}
		await.Until(t, "it ran", func() bool { return slices.Equal(decode[[]record](h, "jobs", "history", name), rerun) })
		require.Equal(t, []string{tick}, h.lines("ticks"))
		cron.Signal(syscall.SIGTERM)
		cron.exits(0)

		c := tg.Connect(t)
		s, err := scheduler.New(c.Handle, c.Locker(t))
		require.NoError(t, err)
		require.NoError(t, s.Schedule(t.Context(), scheduler.Entry{Name: "stored", Kind: "k", Spec: "@daily"}))
		require.Len(t, decode[[]job](h, "jobs"), 2)
		h.run(0, "jobs", "delete", name)
		h.run(0, "jobs", "delete", "stored")
		require.Empty(t, decode[[]job](h, "jobs"))
		h.run(64, "jobs", "delete", name).prints("no such job")
		require.Equal(t, rerun, decode[[]record](h, "jobs", "history", name))
	})
}
