package queue

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/tasks"
)

var quiet = tasks.WithLogger(slog.New(slog.DiscardHandler))

func TestRetryAllAndDiscardAll(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		const n = 600
		ctx, in := t.Context(), newInstance(t, tg, quiet)
		require.NoError(t, in.Handle("k", func(context.Context, tasks.Task) error { return tasks.Permanent(errors.New("no")) }))
		in.enqueueMany("k", n-1)
		in.enqueue("k", "ordered", "", tasks.Ordered())
		in.start()
		for _, all := range []func(context.Context, string, ...tasks.Bound) (int, error){in.RetryAll, in.DiscardAll} {
			await.Until(t, "all are dead", func() bool { return in.counts()[0].Dead == n })
			changed, err := all(ctx, "k", tasks.AsOf(time.Now().Add(-time.Hour)))
			require.NoError(t, err)
			require.Zero(t, changed)
			changed, err = all(ctx, "k")
			require.NoError(t, err)
			require.Equal(t, n, changed)
		}
		require.Empty(t, in.counts())
	})
}

func TestRetriesOfTasksThatFailTogetherAreSpreadOut(t *testing.T) {
	eachOf(t, []servers.Kind{target.SQLite}, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg, quiet)
		require.NoError(t, in.Handle("k", func(context.Context, tasks.Task) error { return errors.New("no") }, tasks.WithRetries(1, time.Hour)))
		in.enqueueMany("k", 50)
		in.start()
		await.Until(t, "all have failed", func() bool { return in.counts()[0].Delayed == 50 })
		require.Greater(t, in.client.Int(t, "SELECT max(due_time) - min(due_time) FROM sqllock_tasks"), (15 * time.Minute).Microseconds())
	})
}

func TestARateHoldsAcrossInstances(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		const n = 6
		var in *instance
		for range 3 {
			in = newInstance(t, tg)
			in.hold("k", tasks.WithRate(5, time.Second))
			in.start()
		}
		in.enqueueMany("k", n)
		await.Until(t, "all have started", func() bool { return in.counts()[0].Running == n })
		started, err := in.List(t.Context(), tasks.Query{State: tasks.Running})
		require.NoError(t, err)
		for i := 1; i < n; i++ {
			require.GreaterOrEqual(t, started[i].Time.Sub(started[i-1].Time), 200*time.Millisecond)
		}
	})
}

func TestSlowKindsWithBacklogsLeaveAWorkerForAQuickOne(t *testing.T) {
	eachOf(t, []servers.Kind{servers.Postgres}, func(t *testing.T, tg target.Target) {
		for _, poolSize := range []int{4, 0} {
			c := tg.ForQueries().Connect(t)
			c.SetMaxOpenConns(poolSize)
			in, slow, quick := instanceOn(t, c, c.Locker(t), tasks.WithGrace(0), quiet), newGate(t), make(chan struct{}, 1)
			for i := range 3 {
				kind := fmt.Sprint("slow", poolSize, i)
				require.NoError(t, in.HandleTx(kind, func(ctx context.Context, _ *sql.Tx, task tasks.Task) error { return slow.pass(ctx, task) }))
				in.enqueueMany(kind, 20)
			}
			require.NoError(t, in.HandleTx("quick", func(context.Context, *sql.Tx, tasks.Task) error { quick <- struct{}{}; return nil }))
			stop := in.start()
			in.awaitMerged()
			in.enqueue("quick", "", "")
			await.Value(t, quick)
			stop()
		}
	})
}

func TestTheReaperLeavesOnceToADuplicateThatHasNotBeenMerged(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		started := in.watch("k")
		in.enqueue("k", "key", "", tasks.Once(time.Hour))
		stop := in.start()
		await.Value(t, started)
		stop()
		in.enqueue("k", "key", "", tasks.Once(time.Hour))
		in.client.MustExec(t, "UPDATE sqllock_tasks SET expire_time = 1")
		_, err := reaper.Once(t.Context(), in.client.Handle)
		require.NoError(t, err)
		in.start()
		in.awaitEmpty()
		require.Empty(t, started)
	})
}

func TestOurNotificationFollowsTheCallersCommit(t *testing.T) {
	eachOf(t, []servers.Kind{servers.Postgres}, func(t *testing.T, tg target.Target) {
		ctx, in := await.Bounded(t), newInstance(t, tg)
		listener, err := pgx.Connect(ctx, tg.URL())
		require.NoError(t, err)
		defer listener.Close(ctx)
		_, err = listener.Exec(ctx, `LISTEN "sqllock tasks"`)
		require.NoError(t, err)

		tx := in.begin(sql.LevelDefault)
		defer tx.Rollback()
		var session uint32
		require.NoError(t, tx.QueryRow("SELECT pg_backend_pid()").Scan(&session))
		in.enqueueIn(tx, "k", "key")
		require.NoError(t, tx.Commit())
		heard, err := listener.WaitForNotification(ctx)
		require.NoError(t, err)
		require.NotEqual(t, session, heard.PID)
	})
}

func TestWhatCannotBeReadHoldsUpNothingAndIsKept(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg, quiet)
		started := in.watch("k")
		in.enqueue("k", "damaged", "kept", tasks.After(time.Hour))
		stop := in.start()
		in.awaitMerged()
		stop()
		in.client.MustExec(t, in.client.SQL("UPDATE sqllock_tasks SET memo = ?, due_time = 1 WHERE state = 'waiting'"), []byte("{"))
		in.enqueue("k", "newer", "")
		in.client.MustExec(t, "UPDATE sqllock_task_requests SET action = 'chain'")
		in.enqueue("k", "healthy", "")
		in.start()
		require.Equal(t, "healthy", await.Value(t, started).Key)
		await.Until(t, "the doctor names both", func() bool {
			findings, err := admin.Inspect(t.Context(), in.client.Handle)
			require.NoError(t, err)
			text := fmt.Sprint(slices.DeleteFunc(findings, func(f admin.Finding) bool { return f.Level != admin.Bad }))
			return strings.Contains(text, "k/damaged") && strings.Contains(text, `"chain"`)
		})
		require.NoError(t, in.Retry(t.Context(), "k", "damaged"))
		require.Equal(t, "kept", string(await.Value(t, started).Payload))
		require.EqualValues(t, 1, in.client.Int(t, "SELECT count(*) FROM sqllock_task_requests"))
	})
}
