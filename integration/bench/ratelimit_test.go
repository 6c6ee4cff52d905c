package bench

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/go-redis/redis_rate/v10"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/ratelimit"
)

// BenchmarkRateLimit allows each key 100 calls a second, so one key is mostly refused, and many are mostly allowed.
func BenchmarkRateLimit(b *testing.B) {
	peer := redis_rate.NewLimiter(redisClient(b, servers.StartRedis(b).Addr))
	names := []string{"redis_rate"}
	ways := []func(key string) error{func(key string) error { _, err := peer.Allow(ctx, key, redis_rate.PerSecond(100)); return err }}
	for _, kind := range []servers.Kind{pg, my, target.SQLite} {
		limiter, err := ratelimit.New(connect(b, on(b, "uniquekey", kind)).Handle, "bench", 100, time.Second)
		require.NoError(b, err)
		names, ways = append(names, string(kind)), append(ways, func(key string) error { _, err := limiter.Allow(ctx, key); return err })
	}
	for _, c := range []struct {
		callers, keys int
		goal          float64
	}{{64, 1, 3}, {64, 10_000, 1.2}, {1, 10_000, 0}} {
		b.Run(fmt.Sprint(c.callers, "/", c.keys), func(b *testing.B) {
			r := takeTurns(b, names, func(i int) sample {
				return spin(b, c.callers, roundTime, func(int, int) error { return ways[i](fmt.Sprint("user ", rand.N(c.keys))) })
			})
			r.shares(names)
			if c.goal > 0 {
				r.atLeast(c.goal, string(pg), names[0])
			}
		})
	}
}
