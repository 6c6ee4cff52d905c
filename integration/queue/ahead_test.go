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

func TestTasksClaimedAheadOfASlowOneAreGivenBack(t *testing.T) {
	eachOf(t, []servers.Kind{servers.Postgres, servers.MySQL}, func(t *testing.T, tg target.Target) {
		const n = 300
		first, second := newInstance(t, tg, tasks.WithWorkers(1)), newInstance(t, tg)
		var runs atomic.Int64
		count := func(_ context.Context, _ *sql.Tx, task tasks.Task) error {
			assert.Equal(t, 1, task.Attempt)
			runs.Add(1)
			return nil
		}
		stuck, release := make(chan struct{}), make(chan struct{})
		require.NoError(t, first.HandleTx("k", func(ctx context.Context, tx *sql.Tx, task tasks.Task) error {
			if counts, err := first.Counts(ctx, n); assert.NoError(t, err) && counts[0].Running > 2 && release != nil {
				close(stuck)
				<-release
				release = nil
			}
			return count(ctx, tx, task)
		}))
		first.enqueueMany("k", n)
		first.start()
		await.Value(t, stuck)
		require.NoError(t, second.HandleTx("k", count))
		second.start()
		await.Until(t, "all the others have run", func() bool { return runs.Load() == n-1 })
		close(release)
		first.awaitEmpty()
		require.EqualValues(t, n, runs.Load())
	})
}
