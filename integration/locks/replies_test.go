package locks

import (
	"encoding/hex"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proxy"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
)

// onWire returns how key appears in the requests that name it.
func onWire(tg target.Target, key string) []byte {
	switch postgres := tg.Kind.IsPostgres(); {
	case tg.Strategy == "advisory" && postgres:
		return strconv.AppendInt(nil, keys.AdvisoryOf(keys.ForLocks, "", key).ID, 10)
	case tg.Strategy == "advisory":
		return []byte(keys.AdvisoryOf(keys.ForLocks, tg.Server.Name, key).Text)
	case postgres && tg.Strategy == "uniquekey":
		return hex.AppendEncode(nil, []byte(key))
	case postgres:
		return []byte("SKIP LOCKED") // with the arguments, as nothing is prepared
	}
	return []byte(key)
}

func TestLostReply(t *testing.T) {
	target.Each(t, target.Pairs(networked...), func(t *testing.T, tg target.Target) {
		rival := tg.Connect(t, sqldb.WithoutReaper()).Locker(t)
		unlucky := func(t *testing.T) (target.Client, *proxy.Proxy) {
			proxied, network := tg.Proxied(t)
			if tg.Kind.IsPostgres() {
				proxied.Server = proxied.Server.With("default_query_exec_mode", "exec")
			}
			return proxied.Connect(t, sqldb.WithoutReaper()), network
		}

		parallel(t, "to an acquire", func(t *testing.T, key string) {
			c, network := unlucky(t)
			lost := network.LoseReply(onWire(tg, key))
			lease := target.Acquire(t, c.Locker(t), key) // not behind its own first try
			await.Value(t, lost)
			requireBusy(t, rival, key)
			require.NoError(t, lease.Release(t.Context()))
			require.NoError(t, rival.TryDo(t.Context(), key, target.Nothing))
		})

		parallel(t, "to an acquire after readers", func(t *testing.T, key string) {
			require.NoError(t, rival.Do(t.Context(), key, target.Nothing, lock.Shared()))
			c, network := unlucky(t)
			lost := network.LoseReply(onWire(tg, key))
			lease := target.Acquire(t, c.Locker(t), key)
			await.Value(t, lost)
			requireBusyFor(t, 2*time.Second, rival, key) // past any cleaning up after the first try
			require.NoError(t, lease.Release(t.Context()))
		})

		parallel(t, "to a renewal", func(t *testing.T, key string) {
			c, network := unlucky(t)
			lease := target.Acquire(t, c.Locker(t), key, lock.WithTTL(shortTTL))
			if tg.Strategy != "uniquekey" {
				// The lock goes with its connection. The other one is idle.
				await.Until(t, "spare connections have gone back", func() bool { return c.Stats().InUse == 0 })
				heartbeat := []byte("SELECT")
				await.Value(t, network.LoseReply(heartbeat))
				requireLost(t, lease)
				target.Acquire(t, rival, key)
				return
			}
			await.Value(t, network.LoseReply(onWire(tg, key)))
			requireBusyFor(t, shortTTL, rival, key)
			require.NoError(t, lease.Release(t.Context()))
		})

		parallel(t, "to a release", func(t *testing.T, key string) {
			c, network := unlucky(t)
			lease := target.Acquire(t, c.Locker(t), key)
			request := onWire(tg, key)
			if tg.Strategy == "forupdate" {
				request = []byte("ROLLBACK")
			}
			lost := network.LoseReply(request)
			err := lease.Release(t.Context())
			await.Value(t, lost)
			if tg.Strategy == "uniquekey" {
				require.NoError(t, err)
			} else {
				requireOnly(t, err, lock.ErrLost) // the session may have ended earlier
			}
			target.Acquire(t, rival, key)
		})
	})
}

func TestLostReplyToAWait(t *testing.T) {
	target.Each(t, target.Pairs(direct...), func(t *testing.T, tg target.Target) {
		proxied, network := tg.Proxied(t)
		rival, l := tg.Connect(t).Locker(t), proxied.Connect(t).Locker(t)
		lease := target.Acquire(t, rival, "k")
		waiter := await.Go(func() error { return l.Do(t.Context(), "k", target.Nothing) })
		observe(t, tg).awaitBlocked()

		network.DropReplies()
		require.NoError(t, lease.Release(t.Context()))
		network.Reset()
		network.Heal()
		if err := await.Value(t, waiter); err != nil {
			requireOnly(t, err, lock.ErrUnavailable) // the reset met it while connecting
		}
		target.Acquire(t, rival, "k")
	})
}
