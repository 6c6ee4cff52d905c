package schema

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/lock/memory"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/sqldb"
)

// many is more than two batches.
const many = 1100

// reapInBackground runs a reaper until cleanup.
func reapInBackground(t *testing.T, c target.Client, interval time.Duration) {
	var wg sync.WaitGroup
	wg.Go(func() { assert.NoError(t, reaper.Run(t.Context(), c.Handle, interval)) })
	t.Cleanup(wg.Wait)
}

func TestOnceDeletesExpiredRowsAndNoOthers(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		c := tg.ForQueries().Connect(t)
		dead, live := map[string]int64{}, map[string]int64{}
		for _, table := range []string{"locks", "fences", "anchors", "jobs", "runs", "schedulers", "tasks"} {
			if table == "anchors" && tg.Kind == target.SQLite {
				continue
			}
			fill(t, c, table, expired, append(target.Numbered("%d dead", many), "\x00\x00", "\xff\\\"")...)
			fill(t, c, table, later, target.Numbered("%d live", 10)...)
			dead["sqllock_"+table], live[table] = many+2, 10
		}

		// Unfinished runs last as long as their job.
		fill(t, c, "runs", never, "1 live/run", "1 dead/run", "unknown/run")
		dead["sqllock_runs"] += 2
		live["runs"]++

		// A marker lasts as long as a reader.
		fill(t, c, "locks", never, "read", "was read", "never read")
		fill(t, c, "locks", later, keys.Child("read", keys.Reader, "a"))
		fill(t, c, "locks", expired, keys.Child("read", keys.Reader, "b"), keys.Child("was read", keys.Reader, "c"))
		dead["sqllock_locks"] += 4
		live["locks"] += 2

		if c.Dialect == dialect.MySQL {
			reader, err := c.Conn(t.Context())
			require.NoError(t, err)
			defer reader.Close()
			_, err = reader.ExecContext(t.Context(), "DO GET_LOCK(DATABASE(), 0)")
			require.NoError(t, err)
			c.MustExec(t, "INSERT INTO sqllock_readers VALUES (DATABASE(), 'key'), (CONCAT(DATABASE(), ' gone'), 'key')")
			dead["sqllock_readers"], live["readers"] = 1, 1
		}

		hooked := map[string]int64{}
		handle := tg.Connect(t, sqldb.WithReapHook(func(table string, rows int64) {
			assert.Less(t, rows, int64(many/2), "a batch is small")
			hooked[table] += rows
		})).Handle
		deleted, err := reaper.Once(bounded(t), handle)
		require.NoError(t, err)
		require.Equal(t, hooked, deleted)
		if c.Dialect == dialect.Postgres { // any snapshot, even autovacuum's, puts fences off
			await.Until(t, "the fences are reaped", func() bool {
				_, err := reaper.Once(bounded(t), handle)
				require.NoError(t, err)
				return hooked["sqllock_fences"] >= dead["sqllock_fences"]
			})
			deleted["sqllock_fences"] = hooked["sqllock_fences"]
		}
		require.Equal(t, dead, deleted)
		for table, n := range live {
			require.Equal(t, n, count(t, c, table), table)
		}

		deleted, err = reaper.Once(bounded(t), handle)
		require.NoError(t, err)
		require.Empty(t, deleted)
	})
}

func TestReaperIsOnByDefault(t *testing.T) {
	target.Each(t, target.Sample(), func(t *testing.T, tg target.Target) {
		c := tg.ForQueries().Connect(t)
		fill(t, c, "locks", expired, "dead")
		tg.Connect(t).Locker(t)
		await.Until(t, "the row is reaped", func() bool { return count(t, c, "locks") == 0 })
	})
}

func TestGuardAloneStartsTheReaper(t *testing.T) {
	target.Each(t, target.Databases(target.SQLite), func(t *testing.T, tg target.Target) {
		c := tg.Connect(t)
		fill(t, c, "fences", expired, "dead")
		l := target.Client{Driver: memory.New()}.Locker(t)
		require.NoError(t, l.Do(bounded(t), "key", func(ctx context.Context) error { return guard(ctx, c) }))
		await.Until(t, "the row is reaped", func() bool { return count(t, c, "fences") == 1 })
	})
}

func TestWithoutReaperThenRun(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		c := tg.ForQueries().Connect(t, sqldb.WithoutReaper())
		fill(t, c, "locks", expired, "dead")
		c.Locker(t)
		time.Sleep(2 * time.Second) // twice the delay of a first pass
		require.EqualValues(t, 1, count(t, c, "locks"))

		require.Error(t, reaper.Run(t.Context(), c.Handle, 0))
		reapInBackground(t, c, 50*time.Millisecond)
		await.Until(t, "the row is reaped", func() bool { return count(t, c, "locks") == 0 })
		fill(t, c, "locks", expired, "dead")
		await.Until(t, "a later pass", func() bool { return count(t, c, "locks") == 0 })
	})
}

func TestOneInstanceAtATime(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		c := tg.ForQueries().Connect(t)
		fill(t, c, "locks", expired, target.Numbered("%d", many)...)
		// A reaper that stalls loses its turn, but not before this.
		turnEnds := time.Now().Add(5 * time.Second)
		var first, total atomic.Int64
		for id := int64(1); id <= 4; id++ {
			reapInBackground(t, tg.Connect(t, sqldb.WithReapHook(func(_ string, rows int64) {
				if first.CompareAndSwap(0, id); first.Load() != id {
					assert.False(t, time.Now().Before(turnEnds), "two instances reaped in one turn")
				}
				total.Add(rows)
				time.Sleep(100 * time.Millisecond) // gives the others their chance
			})), 10*time.Millisecond)
		}
		await.Until(t, "the rows are reaped", func() bool { return total.Load() == many })
	})
}

func TestTurnOfADeadReaperRunsOut(t *testing.T) {
	target.Each(t, target.Databases(target.SQLite), func(t *testing.T, tg target.Target) {
		c := tg.Connect(t)
		c.MustExec(t, "INSERT INTO sqllock_counters VALUES ('reaper', 0)")
		// The second is what a clock that has been set back leaves.
		for _, ahead := range []time.Duration{time.Second, 24 * time.Hour} {
			fill(t, c, "locks", expired, "dead")
			c.MustExec(t, "UPDATE sqllock_counters SET value = ?", time.Now().Add(ahead).UnixMicro())
			deleted, err := reaper.Once(bounded(t), c.Handle)
			require.NoError(t, err)
			require.Equal(t, map[string]int64{"sqllock_locks": 1}, deleted)
		}
	})
}
