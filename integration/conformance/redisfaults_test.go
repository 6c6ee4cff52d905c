package conformance

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/contrib/redisdriver"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proxy"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
)

func TestRedisReleaseWhoseReplyIsLost(t *testing.T) {
	t.Parallel()
	addr, ctx := servers.StartRedis(t).Addr, t.Context()
	link := proxy.Start(t, addr)
	l := newLocker(t, redisdriver.New(redisClient(t, link.Addr())))
	require.NoError(t, l.Do(ctx, "k", target.Nothing)) // loads the scripts

	var lost <-chan struct{}
	require.NoError(t, l.Do(ctx, "k", func(context.Context) error {
		lost = link.LoseReply([]byte("sqllock:k"))
		return nil
	}))
	await.Value(t, lost)

	// A true loss is still one, even if the release is repeated.
	require.ErrorIs(t, l.Do(ctx, "k", func(context.Context) error {
		lost = link.LoseReply([]byte("sqllock:k"))
		return redisClient(t, addr).Del(ctx, "sqllock:k").Err()
	}), lock.ErrLost)
	await.Value(t, lost)
}

// A cluster refuses a script whose keys are in different slots.
func TestRedisClusterReleasesKeysWithBraces(t *testing.T) {
	t.Parallel()
	addr := servers.StartRedis(t, "--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1", "--cluster-port", servers.FreePort(t)).Addr
	node, ctx := redisClient(t, addr), t.Context()
	require.NoError(t, node.ClusterAddSlotsRange(ctx, 0, 16383).Err())
	await.Until(t, "the cluster serves", func() bool { return node.Exists(ctx, "k").Err() == nil })
	l := newLocker(t, redisdriver.New(redisClient(t, addr, addr)))
	for _, key := range []string{"k", "{a}b", "a{b", "a}b", "{}", "{}{a}", "}{a}", "{{a}}", "\xff}"} {
		lease, err := l.Acquire(ctx, key)
		require.NoError(t, err, key)
		require.NoError(t, lease.Release(ctx), key)
	}
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	primary := servers.StartRedis(t, "--repl-diskless-sync-delay", "0")
	host, port, _ := strings.Cut(primary.Addr, ":")
	replica := redisClient(t, servers.StartRedis(t, "--replicaof", host, port).Addr)
	await.Until(t, "the replica follows", func() bool { return strings.Contains(replica.Info(ctx, "replication").Val(), "master_link_status:up") })
	addr := servers.StartSentinel(t, "main", primary).Addr
	sentinel := redis.NewSentinelClient(&redis.Options{Addr: addr})
	defer sentinel.Close()
	require.NoError(t, sentinel.Set(ctx, "main", "down-after-milliseconds", "1000").Err())
	await.Until(t, "Sentinel knows the replica", func() bool {
		known := sentinel.Replicas(ctx, "main").Val()
		return len(known) == 1 && known[0]["master-link-status"] == "ok"
	})
	viaSentinel := func() *lock.Locker {
		c := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{addr}})
		t.Cleanup(func() { c.Close() })
		return newLocker(t, redisdriver.New(c))
	}
	holder, rival := viaSentinel(), viaSentinel()

	kept, err := holder.Acquire(ctx, "kept", lock.WithTTL(time.Minute))
	require.NoError(t, err)
	forgotten, err := holder.Acquire(ctx, "forgotten", lock.WithTTL(time.Minute))
	require.NoError(t, err)
	await.Until(t, "both are replicated", func() bool { return replica.Exists(ctx, "sqllock:kept", "sqllock:forgotten").Val() == 2 })
	primary.Kill()
	// This stands for a grant that had not reached the replica.
	require.NoError(t, replica.ConfigSet(ctx, "replica-read-only", "no").Err())
	require.NoError(t, replica.Del(ctx, "sqllock:forgotten").Err())

	await.Until(t, "the replica serves", func() bool {
		err := rival.TryDo(ctx, "other", target.Nothing)
		if err != nil {
			require.ErrorIs(t, err, lock.ErrUnavailable)
		}
		return err == nil
	})
	require.Contains(t, replica.Info(ctx, "replication").Val(), "role:master")
	require.ErrorIs(t, rival.TryDo(ctx, "kept", target.Nothing), lock.ErrBusy)
	require.ErrorIs(t, forgotten.Release(ctx), lock.ErrLost)

	waited := await.Go(func() error { return rival.Do(ctx, "kept", target.Nothing) })
	await.Until(t, "the waiter subscribes to the new primary", func() bool { return replica.PubSubNumSub(ctx, "sqllock:kept").Val()["sqllock:kept"] == 1 })
	require.NoError(t, kept.Release(ctx))
	require.NoError(t, await.Value(t, waited))
}
