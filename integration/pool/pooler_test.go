package pool

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
)

const serverConnections = 4

// behindPooler returns a database behind a PgBouncer with few server
// connections, and a client that goes round it.
func behindPooler(t *testing.T, strategy string) (pooled target.Target, direct target.Client) {
	pg := servers.Shared(t, servers.Postgres)
	pooler := servers.StartPgBouncer(t, pg)
	pooler.LimitServerConnections(serverConnections)
	tg := target.New(t, target.Pair{Strategy: strategy, Kind: servers.Postgres})
	pooled = tg
	pooled.Kind, pooled.Server = servers.PgBouncer, tg.Server.Via(pooler.Addr)
	return pooled.ForQueries(), tg.Connect(t)
}

func TestSlowQueriesThroughAPoolerKeepTheLeaseOrAreNamed(t *testing.T) {
	t.Parallel()
	for _, strategy := range []string{"uniquekey", "forupdate"} {
		t.Run(strategy, func(t *testing.T) {
			t.Parallel()
			pooled, direct := behindPooler(t, strategy)
			c := pooled.Connect(t)
			lease := acquire(t, c.Locker(t), "key", lock.WithTTL(shortTTL))

			// The queries last until this transaction ends.
			direct.MustExec(t, "CREATE TABLE report (id INTEGER)")
			slow, err := direct.BeginTx(t.Context(), nil)
			require.NoError(t, err)
			defer slow.Rollback()
			_, err = slow.ExecContext(t.Context(), "LOCK TABLE report")
			require.NoError(t, err)
			wait := await.All(serverConnections*3/2, func(int) error {
				_, err := c.ExecContext(t.Context(), "SELECT * FROM report")
				return err
			})

			await.Until(t, "the pooler has no server connection left", func() bool {
				return direct.Int(t, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND xact_start IS NOT NULL
					AND pid <> pg_backend_pid() AND query NOT LIKE 'LOCK TABLE%'`) >= serverConnections
			})

			rival := direct.Locker(t).Do(t.Context(), "key", target.Nothing, lock.WithWait(shortTTL*5/4))
			if loss := context.Cause(lease.Context()); loss != nil {
				require.ErrorIs(t, loss, lock.ErrLost)
				require.ErrorContains(t, loss, "pooler")
			} else {
				require.ErrorIs(t, rival, lock.ErrBusy)
			}
			require.NoError(t, slow.Rollback())
			require.NoError(t, await.Value(t, await.Go(wait)))
		})
	}
}

func TestMoreHoldersThanAPoolerHasConnectionsAllFinish(t *testing.T) {
	t.Parallel()
	for name, pools := range map[string]int{"one pool": 1, "two pools": 2} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pooled, _ := behindPooler(t, "forupdate")
			clients, lockers := make([]target.Client, pools), make([]*lock.Locker, pools)
			for i := range pools {
				clients[i] = pooled.Connect(t)
				lockers[i] = clients[i].Locker(t)
			}

			var holders atomic.Int64
			everyConnectionHeld := make(chan struct{})
			ctx := await.Bounded(t)
			require.NoError(t, await.All(2*serverConnections, func(i int) error {
				return lockers[i%pools].Do(ctx, fmt.Sprint("key", i), func(ctx context.Context) error {

					if holders.Add(1) == serverConnections {
						close(everyConnectionHeld)
					}
					select {
					case <-everyConnectionHeld:
					case <-time.After(500 * time.Millisecond):
					}
					_, err := clients[i%pools].ExecContext(ctx, "SELECT 1")
					return err
				})
			})())
		})
	}
}
