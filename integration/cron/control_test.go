package cron

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/scheduler"
)

func TestPauseRunNowResume(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		worker, operator := newInstance(t, tg), newInstance(t, tg)
		worker.add("j", everySecond)
		worker.add("clock", everySecond)
		worker.start()
		operator.await("j", 1, scheduler.Succeeded)

		require.NoError(t, operator.Pause(t.Context(), "j"))
		before := len(operator.history("j"))
		require.NoError(t, operator.RunNow(t.Context(), "j"))
		operator.await("clock", len(operator.history("clock"))+3, scheduler.Succeeded)
		records := operator.history("j")
		require.Len(t, records, before+1)
		require.True(t, records[before].OnDemand)

		require.NoError(t, operator.Resume(t.Context(), "j"))
		ran := len(records) - len(with(records, scheduler.Missed)) - len(with(records, scheduler.Skipped))
		records = operator.await("j", ran+1, scheduler.Succeeded)
		requireAccounted(t, records, time.Second)
		require.Len(t, with(records, scheduler.Paused), 1)
	})
}

func TestAddAndRemoveWhileRunning(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in, other := newInstance(t, tg), inNamespace(t, tg, "other")
		in.start()
		other.start()
		runs, theirs := in.add("j", everySecond), other.add("j", everySecond, scheduler.WithCatchUp(100, time.Hour))
		await.Value(t, runs)
		await.Value(t, theirs)
		require.NoError(t, in.Remove("j"))
		removed := time.Now()

		other.await("j", len(other.history("j"))+3, scheduler.Succeeded)
		requireAccounted(t, other.history("j"), time.Second)
		for _, r := range in.history("j") {
			require.True(t, r.Tick.Before(removed.Add(time.Second)), "%+v", r)
		}
	})
}

func TestLatestScheduleIsInForce(t *testing.T) {
	const even, odd = "0/2 * * * * *", "1/2 * * * * *"
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		old, young := newInstance(t, tg), newInstance(t, tg)
		old.add("j", even)
		old.start()
		old.await("j", 1, scheduler.Succeeded)

		// requireNext waits for two more runs, on seconds of the parity.
		requireNext := func(spec string, parity int) {
			old.awaitSpec("j", spec)
			since := time.Now()
			records := old.await("j", len(with(old.history("j"), scheduler.Succeeded))+2, scheduler.Succeeded)
			for _, r := range records {
				require.True(t, r.Tick.Before(since) || r.Tick.Second()%2 == parity, "%+v", records)
			}
		}
		young.add("j", odd)
		onlyYoung := young.add("only young", everySecond)
		stop := young.start()
		requireNext(odd, 1)
		await.Value(t, onlyYoung)

		require.NoError(t, stop()) // a rollback
		requireNext(even, 0)
	})
}

func TestDeadInstanceScheduleLapses(t *testing.T) {
	target.Each(t, target.Databases(servers.MySQL), func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		in.add("instant", "@yearly")
		in.start()
		in.awaitSpec("instant", "@yearly")
		p := proc.Start(t, "instance", tg.URL(), tg.Strategy, "UTC", rarely)
		in.awaitSpec("instant", rarely)
		p.Kill()
		in.awaitSpec("instant", "@yearly")
	})
}
