package queue

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/tasks"
)

func TestABacklogKeepsToItsWorkersAndStarvesNoOtherKind(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg, tasks.WithWorkers(4))
		bulk, release := in.hold("bulk")
		urgent := in.watch("urgent")
		in.enqueueMany("bulk", 300)
		in.start()
		for i := range 3 { // one worker is kept for the idle kind
			require.Contains(t, []string{"0", "1", "2"}, await.Value(t, bulk).Key, i)
		}
		in.awaitMerged()
		in.enqueueMany("urgent", 5)
		for range 5 {
			await.Value(t, urgent)
		}
		require.Empty(t, bulk)
		release <- struct{}{}
		await.Value(t, bulk)
		require.Equal(t, 3, in.counts()[0].Running)
	})
}

func TestOneWorkerTakesKindsInTurn(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in, g := newInstance(t, tg, tasks.WithWorkers(1)), newGate(t)
		for _, kind := range []string{"a", "b", "c"} {
			require.NoError(t, in.Handle(kind, g.pass))
			in.enqueueMany(kind, 12)
		}
		in.start()
		runs := map[string]int{}
		for range 12 {
			runs[await.Value(t, g.started).Kind]++
			require.Empty(t, g.started)
			g.release <- struct{}{}
		}
		require.Equal(t, map[string]int{"a": 4, "b": 4, "c": 4}, runs)
	})
}

func TestAClusterLimitHoldsAcrossInstances(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		var in *instance
		g := newGate(t)
		for range 3 {
			in = newInstance(t, tg, tasks.WithWorkers(2))
			require.NoError(t, in.Handle("k", g.pass, tasks.WithClusterLimit(3)))
			in.start()
		}
		in.enqueueMany("k", 12)
		await.Value(t, g.started)
		await.Value(t, g.started)
		for left := 9; left >= 0; left-- {
			await.Value(t, g.started)
			count := in.counts()[0]
			require.Equal(t, [2]int{3, left}, [2]int{count.Running, count.Waiting})
			g.release <- struct{}{}
		}
		close(g.release)
		in.awaitEmpty()
	})
}

func TestAnUnknownKindWaitsForItsHandler(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		known := in.watch("mail")
		in.enqueue("mail2", "k", "kept")
		in.enqueue("mail", "k", "")
		in.start()
		await.Value(t, known)
		await.Until(t, "only the unknown kind to be left", func() bool { return len(in.counts()) == 1 })
		require.Equal(t, 1, in.counts()[0].Waiting)
		require.Equal(t, tasks.Task{Kind: "mail2", Key: "k", Payload: []byte("kept"), Attempt: 1}, await.Value(t, in.watch("mail2")))
	})
}

func TestStoppingWaitsForRunningTasksAndThenHandsThemOn(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		patient := newInstance(t, tg, tasks.WithWorkers(1))
		started, release := patient.hold("k")
		patient.enqueueMany("k", 2)
		ctx, cancel := context.WithCancel(t.Context())
		ended := await.Go(func() error { return patient.Run(ctx) })
		require.Equal(t, "0", await.Value(t, started).Key)
		cancel()
		require.Equal(t, 1, patient.counts()[0].Running)
		require.Empty(t, ended)
		close(release)
		require.NoError(t, await.Value(t, ended))
		require.Empty(t, started)

		// Being stopped uses up neither the retries nor the crashes.
		hooked, events := hook()
		hasty, g := newInstance(t, tg, hooked, tasks.WithGrace(0)), newGate(t)
		require.NoError(t, hasty.HandleTx("k", func(ctx context.Context, _ *sql.Tx, task tasks.Task) error { return g.pass(ctx, task) }, tasks.WithRetries(0, 0)))
		for attempt := 1; attempt <= 4; attempt++ {
			stop := hasty.start()
			require.Equal(t, tasks.Task{Kind: "k", Key: "1", Attempt: attempt}, await.Value(t, g.started))
			stop()
			require.Equal(t, tasks.Stopped, await.Value(t, events).Outcome)
		}
		require.Equal(t, 1, hasty.counts()[0].Waiting)
	})
}

func TestATimeoutAndAPanicAreRetriedAndWriteNothing(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		hooked, events := hook()
		in := newInstance(t, tg, hooked)
		in.client.MustExec(t, createEffects)
		misbehave := func(ctx context.Context, tx *sql.Tx, task tasks.Task) error {
			err := writeEffect(ctx, in.client.Database, tx, task.Kind)
			if task.Kind == "slow" {
				<-ctx.Done()
				return ctx.Err()
			} else if task.Attempt == 1 {
				panic("out of ink")
			}
			return err
		}
		require.NoError(t, in.HandleTx("slow", misbehave, tasks.WithRetries(1, 0), tasks.WithTimeout(500*time.Millisecond)))
		require.NoError(t, in.HandleTx("panicky", misbehave, tasks.WithRetries(1, 0)))
		in.start()

		in.enqueue("panicky", "", "")
		require.ErrorContains(t, await.Value(t, events).Err, "panic: out of ink")
		require.Equal(t, tasks.Succeeded, await.Value(t, events).Outcome)
		in.enqueue("slow", "", "")
		for _, last := range []bool{false, true} {
			e := await.Value(t, events)
			require.Equal(t, tasks.TimedOut, e.Outcome)
			require.Equal(t, last, e.Dead)
		}
		in.requireEffects(1)
	})
}

// A frozen exchange keeps its kind's rows locked. InnoDB would wait for them in any scan.
func TestLockedRowsOfOneKindDoNotHoldUpAnother(t *testing.T) {
	eachOf(t, withSessions, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		in.watch("frozen")
		started, release := in.hold("k")
		in.enqueue("frozen", "", "", tasks.After(time.Hour))
		in.enqueueMany("k", 64)
		in.start()
		await.Until(t, "the tasks to start", func() bool { return len(started) == 64 })
		in.awaitMerged()
		var key []byte
		require.NoError(t, in.client.QueryRowContext(t.Context(), "SELECT task_key FROM sqllock_tasks WHERE state = 'waiting'").Scan(&key))
		_, err := in.begin(sql.LevelReadCommitted).ExecContext(t.Context(), in.client.SQL("UPDATE sqllock_tasks SET attempt = 1 WHERE task_key = ?"), key)
		require.NoError(t, err)
		close(release)
		await.Until(t, "the tasks to be recorded", func() bool { return len(in.counts()) == 1 })
	})
}
