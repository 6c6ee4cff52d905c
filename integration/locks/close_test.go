package locks

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
)

// It is not parallel, as goleak sees the whole process.
func TestCloseLeavesNothingInAnOpenPool(t *testing.T) {
	for _, p := range target.Databases(servers.Postgres, servers.MariaDB, target.SQLite) {
		t.Run(string(p.Kind), func(t *testing.T) {
			tg := target.New(t, p)
			for _, tg.Strategy = range dburl.Strategies {
				if p.Kind == target.SQLite && tg.Strategy != "uniquekey" {
					continue
				}
				t.Run(tg.Strategy+"/sql", func(t *testing.T) {
					c := tg.Connect(t)
					c.SetMaxIdleConns(0) // an idle connection may have a goroutine of the driver's
					before := goleak.IgnoreCurrent()
					useAndClose(t, c)
					require.Zero(t, c.Stats().InUse)
					goleak.VerifyNone(t, before)
					require.NoError(t, c.PingContext(t.Context()))
				})
				if p.Kind != servers.Postgres {
					continue
				}
				t.Run(tg.Strategy+"/pgxpool", func(t *testing.T) {
					pool := newPgxpool(t, tg, "10")
					before := goleak.IgnoreCurrent()
					useAndClose(t, onPgxpool(t, tg, pool))
					goleak.VerifyNone(t, before) // first, as pgxpool destroys connections in the background
					require.Zero(t, pool.Stat().AcquiredConns())
					require.NoError(t, pool.Ping(t.Context()))
				})
			}
		})
	}
}

// useAndClose closes lockers that have a lease, work in progress and a waiter.
func useAndClose(t *testing.T, c target.Client) {
	holder, l := c.Locker(t), c.Locker(t)
	requireTokenAbove(t, target.Acquire(t, holder, "held"), 0)
	waiter := await.Go(func() error { return l.Do(t.Context(), "held", target.Nothing) })
	working := make(chan struct{})
	work := await.Go(func() error {
		return l.Do(t.Context(), "working", func(ctx context.Context) error {
			close(working)
			<-ctx.Done()
			return nil
		})
	})
	await.Value(t, working)
	requireBusyFor(t, 50*time.Millisecond, holder, "working")

	require.NoError(t, l.Close(t.Context()))
	require.ErrorIs(t, await.Value(t, waiter), lock.ErrClosed)
	require.NoError(t, await.Value(t, work))
	require.NoError(t, holder.Close(t.Context()))
}
