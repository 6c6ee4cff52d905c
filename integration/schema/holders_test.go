package schema

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/sqldb"
)

// SQLite is left out: it has one writer, whom every other waits for.
func TestReaperPassesOverRowsInUse(t *testing.T) {
	pairs := target.Pairs(servers.Postgres, servers.PgBouncer, servers.MySQL, servers.MariaDB)
	target.Each(t, pairs, func(t *testing.T, tg target.Target) {
		ctx, c := bounded(t), tg.ForQueries().Connect(t, sqldb.WithoutReaper())
		for _, table := range []string{"locks", "fences", "anchors"} {
			fill(t, c, table, expired, "a", "key", "z")
		}
		lease, err := c.Locker(t).Acquire(ctx, "key")
		require.NoError(t, err)
		defer func() { require.NoError(t, lease.Release(ctx)) }()
		tx, err := c.BeginTx(ctx, nil)
		require.NoError(t, err)
		defer tx.Rollback()
		require.NoError(t, fence.Guard(lease.Context(), c.Handle, tx))
		// Postgres keeps a query's snapshot until the next statement, and the reaper
		// keeps every fence row that a snapshot could need.
		_, err = tx.ExecContext(ctx, "SELECT 1")
		require.NoError(t, err)

		left := map[string]int64{"fences": 1, "locks": 1, "anchors": 0} // the lease, or a session lock's note
		if tg.Strategy == "forupdate" {
			left["anchors"]++
		}
		await.Until(t, "the rows around the key are reaped", func() bool {
			_, err := reaper.Once(ctx, c.Handle)
			require.NoError(t, err)
			return count(t, c, "fences") <= 1 && count(t, c, "locks") > 0
		})
		for table, n := range left {
			require.Equal(t, n, count(t, c, table), table)
		}
		_, err = tg.Connect(t).Locker(t).TryAcquire(ctx, "key")
		require.ErrorIs(t, err, lock.ErrBusy)
		require.NoError(t, tx.Commit())
	})
}

// Without the row, a guard whose snapshot is older than its last write would pass.
func TestFenceOutlivesOlderSnapshots(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		ctx, c := bounded(t), tg.Connect(t)
		tx, err := c.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
		require.NoError(t, err)
		defer tx.Rollback()
		_, err = tx.ExecContext(ctx, "SELECT 1")
		require.NoError(t, err)

		fill(t, c, "fences", expired, "key")
		deleted, err := reaper.Once(ctx, c.Handle)
		require.NoError(t, err)
		require.Empty(t, deleted)
		require.ErrorContains(t, c.Locker(t).Do(ctx, "key", func(ctx context.Context) error {
			return fence.Guard(ctx, c.Handle, tx)
		}), "40001")
	})
}

// Each key is used once, starting from an expired row that a reaper is after.
func TestAggressiveReaper(t *testing.T) {
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		ctx, c := bounded(t), tg.ForQueries().Connect(t, sqldb.WithoutReaper())
		table := "locks"
		if tg.Strategy == "forupdate" {
			table = "anchors"
		}
		var reaped atomic.Int64
		reapInBackground(t, tg.Connect(t, sqldb.WithReapHook(func(_ string, rows int64) { reaped.Add(rows) })), time.Millisecond)
		holder, rival := c.Locker(t), tg.Connect(t, sqldb.WithoutReaper()).Locker(t)

		for round := 0; round < 4 || reaped.Load() == 0; round++ {
			keys := target.Numbered(fmt.Sprint(round, " %d"), 12)
			fill(t, c, table, expired, keys...)
			var g errgroup.Group
			g.SetLimit(2)
			for _, key := range keys {
				g.Go(func() error {
					return holder.TryDo(ctx, key, func(context.Context) error {
						if err := rival.TryDo(ctx, key, func(context.Context) error { return nil }); !errors.Is(err, lock.ErrBusy) {
							return errors.Join(fmt.Errorf("a rival did not find %q busy", key), err)
						}
						return nil
					})
				})
			}
			require.NoError(t, g.Wait())
		}
	})
}

func TestTokensRiseAcrossReaping(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		c := tg.ForQueries().Connect(t)
		// Ahead of the clock, so that a counter that started again would show.
		c.MustExec(t, "INSERT INTO sqllock_counters VALUES ('token', ?)", later)
		last := later
		for _, tg.Pair = range append(target.Pairs(tg.Kind), tg.Pair) {
			next := token(t, tg)
			require.Greater(t, next, last, tg.Strategy)
			last = next
			if tg.Strategy == "forupdate" {
				c.MustExec(t, "UPDATE sqllock_anchors SET expire_time = 1")
			}
			await.Until(t, "every row is reaped", func() bool { // a note goes in the background
				_, err := reaper.Once(bounded(t), c.Handle)
				require.NoError(t, err)
				return count(t, c, "locks") == 0
			})
		}
	})
}
