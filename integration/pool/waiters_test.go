package pool

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
)

func TestWaitersLeaveTheApplicationAConnection(t *testing.T) {
	each(t, dburl.Strategies, []flavour{onWrapped, onMySQL}, 4, func(t *testing.T, a *app) {
		holder, l := a.other.Locker(t), a.locker(t)
		leases := make([]*lock.Lease, 8)
		for i := range leases {
			leases[i] = acquire(t, holder, fmt.Sprint("key", i))
		}
		wait := await.All(len(leases), func(i int) error { return l.Do(t.Context(), fmt.Sprint("key", i), target.Nothing) })

		// A wait in the server lasts a second, so this outlasts a whole one.
		for start := time.Now(); time.Since(start) < 2*time.Second; time.Sleep(20 * time.Millisecond) {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
			tx, err := a.begin(ctx)
			if err == nil {
				err = tx.commit()
			}
			cancel()
			require.NoError(t, err, "the application got no connection")
			require.LessOrEqual(t, a.waiting(t), a.size/2, "waiters may take half the pool")
		}

		for _, lease := range leases {
			require.NoError(t, lease.Release(t.Context()))
		}
		require.NoError(t, await.Value(t, await.Go(wait)))
	})
}

// waiting counts the app's sessions that wait in the server for a lock.
func (a *app) waiting(t *testing.T) int {
	query := `SELECT count(*) FROM information_schema.processlist WHERE user = ? AND (state = 'User lock' OR info LIKE '%FOR UPDATE')`
	if a.Kind.IsPostgres() {
		query = "SELECT count(*) FROM pg_stat_activity WHERE usename = ? AND wait_event_type = 'Lock'"
	}
	return int(a.other.Int(t, query, a.Server.User()))
}
