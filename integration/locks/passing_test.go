package locks

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proxy"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/leases"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
)

// These use the table itself, since the strategy passes only within a few milliseconds.
func TestPassingARow(t *testing.T) {
	target.Each(t, target.Databases(direct...), func(t *testing.T, tg target.Target) {
		other := tg.Connect(t, sqldb.WithoutReaper())
		rival := other.Locker(t)
		take := func(t *testing.T, key string) (*leases.Grant, *proxy.Proxy) {
			proxied, network := tg.Proxied(t)
			client, err := leases.Open(store.Of(proxied.Connect(t, sqldb.WithoutReaper()).Handle), "uniquekey", 2)
			require.NoError(t, err)
			t.Cleanup(func() { client.Close(context.Background()) })
			row, err := client.Take(t.Context(), key, rand.Text(), time.Hour)
			require.NoError(t, err)
			return row, network
		}
		owns := func(t *testing.T, owner string) bool {
			return other.Int(t, "SELECT count(*) FROM sqllock_locks WHERE owner = ? AND expire_time > 0", owner) == 1
		}

		parallel(t, "with a lost reply", func(t *testing.T, key string) {
			row, network := take(t, key)
			heir := rand.Text()
			lost := network.LoseReply([]byte(heir))
			next, err := row.Pass(t.Context(), heir)
			require.NoError(t, err)
			await.Value(t, lost)
			require.True(t, owns(t, heir))
			requireOnly(t, row.Check(t.Context()), lock.ErrLost)
			requireBusy(t, rival, key)
			require.NoError(t, next.Release(t.Context()))
		})

		parallel(t, "with no reply", func(t *testing.T, key string) {
			row, network := take(t, key)
			row, err := row.Pass(t.Context(), rand.Text()) // prepares the statement
			require.NoError(t, err)
			network.DropReplies()
			heir := rand.Text()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			result := await.Go(func() error { _, err := row.Pass(ctx, heir); return err })
			await.Until(t, "it has taken effect", func() bool { return owns(t, heir) })
			cancel()
			require.ErrorIs(t, await.Value(t, result), lock.ErrUnavailable)
			network.Heal()
			target.Acquire(t, rival, key) // long before the TTL
			requireOnly(t, row.Release(t.Context()), lock.ErrLost)
		})

		for name, change := range map[string]string{"taken over": "owner = 'successor'", "expired": "expire_time = 1"} {
			parallel(t, name, func(t *testing.T, key string) {
				row, _ := take(t, key)
				other.MustExec(t, "UPDATE sqllock_locks SET "+change+" WHERE lock_key = ?", []byte(key))
				heir := rand.Text()
				next, err := row.Pass(t.Context(), heir)
				require.NoError(t, err)
				require.Nil(t, next)
				require.False(t, owns(t, heir))
				_ = row.Release(t.Context())
			})
		}
	})
}
