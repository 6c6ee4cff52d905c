package queue

import (
	"context"
	"database/sql"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/tasks"
)

func countClaimed(ctx context.Context, t *testing.T, tx *sql.Tx) (n int) {
	assert.NoError(t, tx.QueryRowContext(ctx, "SELECT count(*) FROM sqllock_tasks WHERE state = 'running'").Scan(&n))
	return n
}

func TestTasksClaimedAheadOfASlowOneAreGivenBack(t *testing.T) {
	eachOf(t, []servers.Kind{servers.Postgres, servers.MySQL}, func(t *testing.T, tg target.Target) {
		const n = 40
		first, second := newInstance(t, tg, tasks.WithWorkers(1)), newInstance(t, tg)
		var runs atomic.Int64
		count := func(_ context.Context, _ *sql.Tx, task tasks.Task) error {
			assert.Equal(t, 1, task.Attempt)
			runs.Add(1)
			return nil
		}
		stuck, release := make(chan struct{}, 1), make(chan struct{})
		require.NoError(t, first.HandleTx("k", func(ctx context.Context, tx *sql.Tx, task tasks.Task) error {
			if countClaimed(ctx, t, tx) > 2 && release != nil {
				stuck <- struct{}{}
				<-release
				release = nil
			}
			return count(ctx, tx, task)
		}))
		first.start()
		var enqueued int64
		// Only quick tasks are claimed ahead, and on a busy machine a whole backlog may be slow.
		await.Until(t, "one is stuck with others claimed", func() bool {
			if runs.Load() == enqueued {
				first.enqueueMany("k", n)
				enqueued += n
			}
			return len(stuck) > 0
		})
		require.NoError(t, second.HandleTx("k", count))
		second.start()
		await.Until(t, "all the others have run", func() bool { return runs.Load() == enqueued-1 })
		close(release)
		first.awaitEmpty()
		require.Equal(t, enqueued, runs.Load())
	})
}

// A crash counts for every task that is claimed, so one that waits for a worker could die without starting.
func TestATaskThatHasCrashedIsNotClaimedAhead(t *testing.T) {
	eachOf(t, []servers.Kind{servers.Postgres}, func(t *testing.T, tg target.Target) {
		const n = 40
		in := newInstance(t, tg, tasks.WithWorkers(1))
		var runs atomic.Int64
		require.NoError(t, in.HandleTx("k", func(ctx context.Context, tx *sql.Tx, _ tasks.Task) error {
			runs.Add(1)
			assert.Equal(t, 1, countClaimed(ctx, t, tx))
			return nil
		}))
		require.NoError(t, in.Pause(t.Context(), "k"))
		in.enqueueMany("k", n)
		in.start()
		in.awaitMerged()
		in.client.MustExec(t, `UPDATE sqllock_tasks SET memo = '{"crashes":1,'::bytea || substr(memo, 2) WHERE state = 'waiting'`)
		require.NoError(t, in.Resume(t.Context(), "k"))
		in.awaitEmpty()
		require.EqualValues(t, n, runs.Load())
	})
}
