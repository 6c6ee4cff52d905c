package schema

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"modernc.org/sqlite"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/txlock"
)

// A program is all that a short process does with its handle.
type program func(*testing.T, target.Client)

func closesLocker(t *testing.T, c target.Client) {
	l := c.Locker(t)
	require.NoError(t, l.Do(bounded(t), "key", func(context.Context) error { return nil }))
	require.NoError(t, l.Close(bounded(t)))
}

func closesGuard(t *testing.T, c target.Client) {
	g, err := idempotency.New(c.Handle)
	require.NoError(t, err)
	_, err = g.Do(bounded(t), idempotency.Request{Key: "key"}, func(context.Context) ([]byte, error) { return nil, nil })
	require.NoError(t, err)
	require.NoError(t, g.Close(bounded(t)))
}

func closesNothing(t *testing.T, c target.Client) {
	c.SetMaxOpenConns(1)
	require.NoError(t, txlock.Do(bounded(t), c.Handle, "key", func(context.Context, *sql.Tx) error { return nil }))
}

// runAndExit closes the pool, so that nothing left in the background can reap. The program
// counts as short however slow the machine is.
func (p program) runAndExit(t *testing.T, tg target.Target, opts ...sqldb.Option) {
	c := tg.Connect(t, opts...)
	store.Of(c.Handle).Options().ShortLife = patience
	p(t, c)
	require.NoError(t, c.Close())
}

func (p program) reapsWhenDue(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		c := tg.ForQueries().Connect(t)
		fill(t, c, "jobs", expired, "dead")
		p.runAndExit(t, tg, sqldb.WithoutReaper())
		require.EqualValues(t, 1, count(t, c, "jobs"))
		p.runAndExit(t, tg)
		require.Zero(t, count(t, c, "jobs"))

		fill(t, c, "jobs", expired, "dead")
		p.runAndExit(t, tg)
		require.EqualValues(t, 1, count(t, c, "jobs"), "no pass was due")
	})
}

func TestShortProgramWithALockerReaps(t *testing.T) { program(closesLocker).reapsWhenDue(t) }
func TestShortProgramWithAGuardReaps(t *testing.T)  { program(closesGuard).reapsWhenDue(t) }
func TestShortProgramWithTxlockReaps(t *testing.T)  { program(closesNothing).reapsWhenDue(t) }

// SQLite's slow_batch, called for each row, makes one batch take all of a program's time.
func init() {
	var rows atomic.Int64
	sqlite.MustRegisterScalarFunction("slow_batch", 0, func(*sqlite.FunctionContext, []driver.Value) (driver.Value, error) {
		if rows.Add(1)%512 == 0 {
			time.Sleep(250 * time.Millisecond)
		}
		return nil, nil
	})
}

func TestShortProgramsShareABacklog(t *testing.T) {
	target.Each(t, target.Databases(target.SQLite), func(t *testing.T, tg target.Target) {
		c := tg.Connect(t)
		fill(t, c, "jobs", expired, target.Numbered("%d", many)...)
		c.MustExec(t, "CREATE TRIGGER slow AFTER DELETE ON sqllock_jobs BEGIN SELECT slow_batch(); END")
		for left := int64(many); left > 0; {
			program(closesGuard).runAndExit(t, tg)
			left = max(left-512, 0)
			require.Equal(t, left, count(t, c, "jobs"))
		}
	})
}

// A backlog this long makes the reaper delete batches side by side.
func TestLongBacklogIsCountedOnce(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		const rows = 20_000
		c := tg.Connect(t)
		for chunk := range slices.Chunk(target.Numbered("%d dead", rows), 250) {
			fill(t, c, "locks", expired, chunk...)
		}
		fill(t, c, "locks", later, target.Numbered("%d live", 10)...)
		deleted, err := reaper.Once(bounded(t), c.Handle)
		require.NoError(t, err)
		require.Equal(t, map[string]int64{"sqllock_locks": rows}, deleted)
		require.EqualValues(t, 10, count(t, c, "locks"))
	})
}
