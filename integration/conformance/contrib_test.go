package conformance

import (
	"context"
	"crypto/rand"
	"io"
	"log"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/contrib/redisdriver"
	"github.com/sqllock/sqllock/contrib/zkdriver"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proxy"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/lock/drivertest"
)

const patience = 30 * time.Second

func redisClient(t *testing.T, addrs ...string) redis.UniversalClient {
	c := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: addrs})
	t.Cleanup(func() { c.Close() })
	return c
}

func newLocker(t *testing.T, d driver.Driver, opts ...lock.Option) *lock.Locker {
	return target.Client{Driver: d}.Locker(t, opts...)
}

func TestRedis(t *testing.T) {
	t.Parallel()
	conforms := func(t *testing.T, clients ...redis.UniversalClient) {
		drivertest.Run(t, redisdriver.New(clients...), drivertest.Shared, drivertest.Fair, drivertest.Tokens)
	}
	fresh := func(t *testing.T) redis.UniversalClient { return redisClient(t, servers.StartRedis(t).Addr) }
	t.Run("one server", func(t *testing.T) { conforms(t, fresh(t)) })
	t.Run("cluster", func(t *testing.T) {
		addr := servers.StartRedis(t, "--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1", "--cluster-port", servers.FreePort(t)).Addr
		node := redisClient(t, addr)
		require.NoError(t, node.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
		require.Eventually(t, func() bool { return node.Exists(t.Context(), "k").Err() == nil }, patience, 10*time.Millisecond)
		conforms(t, redisClient(t, addr, addr))
	})
	t.Run("sentinel", func(t *testing.T) {
		sentinel := servers.StartSentinel(t, "main", servers.StartRedis(t))
		c := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "main", SentinelAddrs: []string{sentinel.Addr}})
		t.Cleanup(func() { c.Close() })
		conforms(t, c)
	})
	t.Run("redlock", func(t *testing.T) { conforms(t, fresh(t), fresh(t), fresh(t)) })

	t.Run("redlock needs a majority and undoes the rest", func(t *testing.T) {
		down := servers.StartRedis(t)
		a, b, ctx := fresh(t), fresh(t), t.Context()
		l := newLocker(t, redisdriver.New(a, b, redisClient(t, down.Addr)))
		down.Kill()
		require.NoError(t, l.TryDo(ctx, "k", target.Nothing))

		require.NoError(t, a.Set(ctx, "sqllock:k", "another", 0).Err())
		require.ErrorIs(t, l.TryDo(ctx, "k", target.Nothing), lock.ErrBusy)
		require.Eventually(t, func() bool { return b.Exists(ctx, "sqllock:k").Val() == 0 }, patience/2, time.Millisecond)

		alone := newLocker(t, redisdriver.New(b, redisClient(t, down.Addr), redisClient(t, down.Addr)))
		require.ErrorIs(t, alone.TryDo(ctx, "other", target.Nothing), lock.ErrUnavailable)
	})

	t.Run("redlock waits for the slow server that decides", func(t *testing.T) {
		slow := proxy.Start(t, servers.StartRedis(t).Addr)
		taken, ctx := fresh(t), t.Context()
		require.NoError(t, taken.Set(ctx, "sqllock:k", "another", 0).Err())
		l := newLocker(t, redisdriver.New(fresh(t), taken, redisClient(t, slow.Addr())))
		lease, err := l.Acquire(ctx, "k")
		require.NoError(t, err)

		slow.Delay(100 * time.Millisecond)
		require.NoError(t, lease.Release(ctx))
	})

	t.Run("waiters subscribe", func(t *testing.T) {
		c, ctx := fresh(t), t.Context()
		lease, err := newLocker(t, redisdriver.New(c)).Acquire(ctx, "k")
		require.NoError(t, err)
		waiter, err := redisdriver.New(c).Open()
		require.NoError(t, err)
		defer waiter.Close(ctx)
		done := await.Go(func() error {
			_, err := waiter.Acquire(ctx, driver.Request{Key: "k", ID: "waiter", TTL: patience, Wait: time.Hour})
			return err
		})
		subscribers := func() int64 { return c.PubSubNumSub(ctx, "sqllock:k").Val()["sqllock:k"] }
		require.Eventually(t, func() bool { return subscribers() == 1 }, patience, time.Millisecond)

		tries := func() int {
			n, err := strconv.Atoi(regexp.MustCompile(`cmdstat_set:calls=(\d+)`).FindStringSubmatch(c.Info(ctx, "commandstats").Val())[1])
			require.NoError(t, err)
			return n
		}
		// Its polls make at most eight tries a second, and the start of its subscription one more.
		// So in any stretch of time, those beyond that come from messages.
		began, lowest := time.Now(), math.Inf(1)
		polls := func() float64 { return 8 * time.Since(began).Seconds() }
		for woken := 0.0; woken < 3; {
			require.Less(t, time.Since(began), await.Patience, "a message wakes nobody")
			require.NoError(t, c.Publish(ctx, "sqllock:k", "").Err())
			pollsBefore, tried := polls(), float64(tries())
			woken = tried - polls() - lowest
			lowest = min(lowest, tried-pollsBefore)
		}

		listener := c.Subscribe(ctx, "sqllock:k")
		_, err = listener.Receive(ctx) // the confirmation
		require.NoError(t, err)
		require.NoError(t, lease.Release(ctx))
		_, err = listener.ReceiveTimeout(ctx, patience)
		require.NoError(t, err, "a release sends no message")
		require.NoError(t, listener.Close())
		require.NoError(t, await.Value(t, done))
		require.Eventually(t, func() bool { return subscribers() == 0 }, patience, time.Millisecond)
	})
}

func TestZooKeeper(t *testing.T) {
	t.Parallel()
	server := servers.StartZooKeeper(t, 1)[0]
	addr := server.Addr
	conn, _, err := zk.Connect([]string{addr}, patience, zk.WithLogger(log.New(io.Discard, "", 0)))
	require.NoError(t, err)
	t.Cleanup(conn.Close)

	t.Run("suite", func(t *testing.T) { drivertest.Run(t, zkdriver.New([]string{addr})) })
	require.Eventually(t, func() bool {
		left, _, err := conn.Children("/sqllock")
		return err == nil && len(left) == 0
	}, patience, 10*time.Millisecond, "nodes are left behind")

	// The race detector is the judge of this one too.
	t.Run("a waiter keeps its watch through new connections", func(t *testing.T) {
		link := proxy.Start(t, addr)
		client, err := zkdriver.New([]string{link.Addr(), link.Addr()}, zkdriver.WithRoot("/again")).Open()
		require.NoError(t, err)
		defer client.Close(t.Context())
		take := func(key string, wait time.Duration) (driver.Grant, error) {
			return client.Acquire(t.Context(), driver.Request{Key: key, ID: rand.Text(), TTL: patience, Wait: wait})
		}
		first, err := take("k", 0)
		require.NoError(t, err)
		second := await.Go(func() error { _, err := take("k", time.Hour); return err })
		await.Until(t, "it watches", func() bool { return strings.Contains(server.Watches(), "/again") })
		busy, stop := context.WithCancel(t.Context())
		defer stop()
		checkers := await.Together(32, func(int) error { // so that requests are waiting for each new connection
			for busy.Err() == nil {
				_ = first.Check(busy)
			}
			return nil
		})
		for range 100 {
			link.Reset()
			await.Until(t, "it has connected", func() bool { return first.Check(t.Context()) == nil })
		}
		stop()
		checkers()
		require.NoError(t, first.Release(t.Context()))
		require.NoError(t, await.Value(t, second))
	})

	t.Run("each waiter watches its predecessor", func(t *testing.T) {
		client, err := zkdriver.New([]string{addr}, zkdriver.WithRoot("/line")).Open()
		require.NoError(t, err)
		defer client.Close(t.Context())
		var watched []string
		for i, id := range []string{"A", "B", "C", "D"} {
			go func() {
				_, _ = client.Acquire(t.Context(), driver.Request{Key: "k", ID: id, TTL: patience, Wait: time.Hour})
			}()
			require.Eventually(t, func() bool {
				folders, _, _ := conn.Children("/line")
				var nodes []string
				for _, folder := range folders {
					nodes, _, _ = conn.Children("/line/" + folder)
				}
				watched = regexp.MustCompile(`(?m)^/line\S*`).FindAllString(server.Watches(), -1)
				return len(nodes) == i+1 && len(watched) == i
			}, patience, 10*time.Millisecond)
		}
		slices.Sort(watched)
		for i, id := range []string{"A", "B", "C"} {
			require.True(t, strings.Contains(watched[i], ".lock/"+id+"_"), watched)
		}
	})

	t.Run("a TTL that the session cannot honour", func(t *testing.T) {
		err := newLocker(t, zkdriver.New([]string{addr})).TryDo(t.Context(), "k", target.Nothing, lock.WithTTL(time.Minute))
		require.ErrorIs(t, err, lock.ErrUnsupported)
		require.ErrorContains(t, err, "40s")
	})

	t.Run("a lost create reply", func(t *testing.T) {
		link := proxy.Start(t, addr)
		d := zkdriver.New([]string{link.Addr(), link.Addr()}, zkdriver.WithRoot("/lost"))
		_, err := newLocker(t, zkdriver.New([]string{addr}, zkdriver.WithRoot("/lost"))).Acquire(t.Context(), "k", lock.Shared()) // keeps the folder
		require.NoError(t, err)
		lost := link.LoseReply([]byte("_shared_"))
		_, err = newLocker(t, d).TryAcquire(t.Context(), "k", lock.Shared())
		require.NoError(t, err)
		<-lost
		folders, _, err := conn.Children("/lost")
		require.NoError(t, err)
		nodes, _, err := conn.Children("/lost/" + folders[0])
		require.NoError(t, err)
		require.Len(t, nodes, 2)
	})

	t.Run("a cut-off holder hears first", func(t *testing.T) {
		link := proxy.Start(t, addr)
		lease, err := newLocker(t, zkdriver.New([]string{link.Addr()})).Acquire(t.Context(), "cut", lock.WithTTL(2*time.Second))
		require.NoError(t, err)
		link.Drop()
		defer link.Heal()
		require.NoError(t, newLocker(t, zkdriver.New([]string{addr})).Do(t.Context(), "cut", func(context.Context) error {
			require.ErrorIs(t, context.Cause(lease.Context()), lock.ErrLost)
			return nil
		}, lock.WithWait(patience)))
	})
}
