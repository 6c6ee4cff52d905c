package queue

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/tasks"
)

func lineOf(key string, n int) []tasks.Request {
	reqs := make([]tasks.Request, n)
	for i := range reqs {
		reqs[i] = tasks.Request{Kind: "k", Key: key, Payload: fmt.Append(nil, i)}
	}
	return reqs
}

func (in *instance) awaitState(key string, state tasks.State) (info tasks.Info) {
	in.t.Helper()
	await.Until(in.t, fmt.Sprint(key, " is ", state), func() bool {
		var err error
		info, err = in.Get(in.t.Context(), "k", key)
		require.NoError(in.t, err)
		return info.State == state
	})
	return info
}

func TestOrderedRequestsAllRunInOrder(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		const n = 35 // which is padded on MySQL, and two statements on SQLite
		in, ran := newInstance(t, tg), map[string]chan string{"a": make(chan string, n), "b": make(chan string, n)}
		for _, worker := range []*instance{in, newInstance(t, tg)} {
			require.NoError(t, worker.HandleTx("k", func(_ context.Context, _ *sql.Tx, task tasks.Task) error {
				if task.Attempt == 1 && len(task.Payload) == 1 {
					return errors.New("not yet")
				}
				ran[task.Key] <- string(task.Payload)
				return nil
			}, tasks.WithRetries(1, time.Millisecond)))
			worker.start()
		}
		require.NoError(t, in.EnqueueAll(t.Context(), lineOf("a", n), tasks.Ordered()))
		for _, r := range lineOf("b", n) {
			require.NoError(t, in.Enqueue(t.Context(), r, tasks.Ordered()))
		}
		for _, payloads := range ran {
			for i := range n {
				require.Equal(t, fmt.Sprint(i), await.Value(t, payloads))
			}
		}
		in.awaitEmpty()
		require.Empty(t, ran["a"])
	})
}

func TestADeadOrderedTaskHoldsUpOnlyItsKey(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		ctx, in, ran := t.Context(), newInstance(t, tg), make(chan string, 100)
		require.NoError(t, in.Handle("k", func(_ context.Context, task tasks.Task) error {
			ran <- task.Key + string(task.Payload)
			if task.Key == "stuck" && string(task.Payload) != "new" {
				return tasks.Permanent(errors.New("no"))
			}
			return nil
		}))
		require.NoError(t, in.EnqueueAll(ctx, lineOf("stuck", 5), tasks.Ordered()))
		require.Equal(t, 5, in.counts()[0].Waiting)
		in.start()
		require.Equal(t, "stuck0", await.Value(t, ran))
		seen := in.awaitState("stuck", tasks.Dead)
		in.enqueue("k", "stuck", "5", tasks.Ordered())
		in.enqueue("k", "other", "", tasks.Ordered())
		require.Equal(t, "other", await.Value(t, ran))

		require.NoError(t, in.RetryIf(ctx, seen))
		require.Equal(t, "stuck0", await.Value(t, ran))
		in.awaitState("stuck", tasks.Dead)
		require.ErrorIs(t, in.DiscardIf(ctx, seen), tasks.ErrNotDead)
		require.NoError(t, in.Discard(ctx, "k", "stuck"))
		require.Equal(t, "stuck1", await.Value(t, ran))
		in.awaitState("stuck", tasks.Dead)

		require.NoError(t, in.Cancel(ctx, "k", "stuck"))
		in.enqueue("k", "stuck", "new", tasks.Ordered())
		require.NoError(t, in.Discard(ctx, "k", "stuck"))
		require.Equal(t, "stucknew", await.Value(t, ran))
		in.awaitEmpty()
	})
}

func TestAKeyWithBothSortsOfRequestRunsOneAtATime(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		started, release := in.hold("k")
		in.start()
		in.enqueue("k", "key", "ordered", tasks.Ordered())
		await.Value(t, started)
		in.enqueue("k", "key", "plain")
		in.enqueue("k", "later", "")
		require.Equal(t, "later", await.Value(t, started).Key)
		require.Empty(t, started)
		close(release)
		require.Equal(t, "plain", string(await.Value(t, started).Payload))
	})
}

func TestTasksThatComeDueTogetherStartInTheOrderOfTheirRequests(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in, reqs := newInstance(t, tg, tasks.WithWorkers(1)), numbered("k", 30)
		slices.Reverse(reqs)
		started := in.watch("k")
		require.NoError(t, in.Pause(t.Context(), "k"))
		require.NoError(t, in.EnqueueAll(t.Context(), reqs))
		in.start()
		in.awaitMerged()
		require.Empty(t, started)
		require.True(t, in.counts()[0].Paused)
		require.NoError(t, newInstance(t, tg).Resume(t.Context(), "k"))
		for _, r := range reqs {
			require.Equal(t, r.Key, await.Value(t, started).Key)
		}
	})
}

func TestADueTaskStartsBeforeThoseForLaterHaveBeenMerged(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		const later = 4000
		in := newInstance(t, tg)
		var unmerged atomic.Int64
		require.NoError(t, in.Handle("k", func(ctx context.Context, _ tasks.Task) error {
			var n int64
			err := in.client.QueryRowContext(ctx, "SELECT count(*) FROM sqllock_task_requests").Scan(&n)
			unmerged.Store(n)
			return err
		}))
		require.NoError(t, in.EnqueueAll(t.Context(), numbered("k", later), tasks.After(24*time.Hour)))
		in.enqueue("k", "due", "")
		in.start()
		in.awaitState("due", tasks.Done)
		require.Positive(t, unmerged.Load())
	})
}

func TestUpMendsASequenceThatHasFallenBehind(t *testing.T) {
	eachOf(t, []servers.Kind{servers.Postgres}, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		in.client.MustExec(t, "ALTER TABLE sqllock_task_requests ALTER id RESTART WITH 1000")
		in.enqueue("k", "cancelled", "")
		in.enqueue("k", "replaced", "old")
		in.client.MustExec(t, "ALTER TABLE sqllock_task_requests ALTER id RESTART")
		require.NoError(t, in.Cancel(t.Context(), "k", "cancelled"))
		require.NoError(t, migrations.Up(t.Context(), in.client.Handle))
		in.enqueue("k", "replaced", "new")
		started := in.watch("k")
		in.start()
		require.Equal(t, "new", string(await.Value(t, started).Payload))
		in.awaitEmpty()
		require.Empty(t, started)
	})
}

func TestUpMendsASequenceThatIsBehindAnOrderedTask(t *testing.T) {
	eachOf(t, []servers.Kind{servers.Postgres}, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		in.client.MustExec(t, "ALTER TABLE sqllock_task_requests ALTER id RESTART WITH 1000")
		in.watch("k")
		in.start()
		in.enqueue("k", "a", "", tasks.Ordered(), tasks.After(time.Hour))
		merged := func() bool { return in.client.Int(t, "SELECT count(*) FROM sqllock_task_requests") == 0 }
		await.Until(t, "only the task has its id", merged)
		in.client.MustExec(t, "ALTER TABLE sqllock_task_requests ALTER id RESTART")
		require.NoError(t, migrations.Up(t.Context(), in.client.Handle))
		require.NoError(t, in.Cancel(t.Context(), "k", "a"))
		in.awaitState("a", tasks.Cancelled)
	})
}

func TestGetNeverLosesSightOfAnOrderedRequest(t *testing.T) {
	eachOf(t, []servers.Kind{servers.Postgres}, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		require.NoError(t, in.Handle("k", func(context.Context, tasks.Task) error { return nil }))
		in.start()
		for i := range 50 {
			in.enqueue("k", fmt.Sprint(i), "", tasks.Ordered())
			for state := tasks.Waiting; state == tasks.Waiting; {
				info, err := in.Get(t.Context(), "k", fmt.Sprint(i))
				require.NoError(t, err)
				state = info.State
			}
		}
	})
}
