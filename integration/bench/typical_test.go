package bench

// These have the setting that most users have: a hop of 1 ms, a flush of 2 ms, and several instances.

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redis/redis_rate/v10"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/integration/internal/proxy"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/ratelimit"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/tasks"
)

const (
	instances = 6
	// oneWay leaves the rest of a millisecond to the proxy itself.
	oneWay = 400 * time.Microsecond
)

// typical returns a database and a Redis.
func typical(b *testing.B) (target.Target, string) {
	tg := withSlowFlush(b)
	createWallets(b, tg)
	tg.Connect(b).MustExec(b, "CREATE TABLE outbox (id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name TEXT)")
	far, link := tg.Proxied(b)
	link.Delay(oneWay)
	redis := proxy.Start(b, servers.StartRedis(b).Addr)
	redis.Delay(oneWay)
	return far, redis.Addr()
}

// comparisons lists each call after its peer or its plain SQL.
var comparisons = [][]string{
	append(slices.Clone(sections), "Client.LockTx"),
	{"redislock alone", "Client.Lock"},
	{"a plain INSERT", "Enqueue", "Enqueue, Ordered", "Schedule"},
	{"a plain INSERT in a transaction", "EnqueueIn"},
	{"redis_rate", "Allow"},
}

// everyCall returns the calls of one instance.
func everyCall(b *testing.B, tg target.Target, redis string) map[string]way {
	k, plain := pgxBank(b, tg), connect(b, tg)
	c, err := sqllock.Open(ctx, k.db)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, c.Close(ctx)) })
	limiter, err := ratelimit.New(k.db, "bench", 100, time.Second)
	require.NoError(b, err)
	rdb := redisClient(b, redis)
	const insert = "INSERT INTO outbox (name) VALUES ($1)"
	task := func() tasks.Request {
		return tasks.Request{Kind: "unhandled", Key: rand.Text(), Payload: []byte(rand.Text())}
	}
	ways := k.ways(b, pg, redis)
	maps.Copy(ways, map[string]way{
		"Client.LockTx": func(key string, wallet int) error {
			return c.LockTx(ctx, key, func(ctx context.Context, tx *sql.Tx) error { return k.inside(ctx, tx, wallet) })
		},
		"redislock alone": func(key string, _ int) error {
			l, err := redislock.Obtain(ctx, rdb, key, ttl, nil)
			if err != nil {
				return err
			}
			return l.Release(ctx)
		},
		"Client.Lock":      func(key string, _ int) error { return c.Lock(ctx, key, func(context.Context) error { return nil }) },
		"a plain INSERT":   func(string, int) error { _, err := plain.ExecContext(ctx, insert, rand.Text()); return err },
		"Enqueue":          func(string, int) error { return c.Tasks.Enqueue(ctx, task()) },
		"Enqueue, Ordered": func(string, int) error { return c.Tasks.Enqueue(ctx, task(), tasks.Ordered()) },
		"Schedule": func(string, int) error {
			return c.Cron.Schedule(ctx, scheduler.Entry{Name: rand.Text(), Kind: "unhandled", Spec: "@yearly"})
		},
		"a plain INSERT in a transaction": func(string, int) error {
			return inTransaction(plain.DB, func(tx *sql.Tx) error { _, err := tx.ExecContext(ctx, insert, rand.Text()); return err })
		},
		"EnqueueIn": func(string, int) error {
			return inTransaction(plain.DB, func(tx *sql.Tx) error { return c.Tasks.EnqueueIn(ctx, tx, task()) })
		},
		"redis_rate": func(key string, _ int) error {
			_, err := redis_rate.NewLimiter(rdb).Allow(ctx, key, redis_rate.PerSecond(100))
			return err
		},
		"Allow": func(key string, _ int) error { _, err := limiter.Allow(ctx, key); return err },
	})
	return ways
}

func BenchmarkTypicalSaturated(b *testing.B) {
	const callers = 16 * instances
	tg, redis := typical(b)
	var all []map[string]way
	for range instances {
		all = append(all, everyCall(b, tg, redis))
	}
	for _, names := range comparisons {
		takeTurns(b, names, func(i int) sample {
			return spin(b, callers, roundTime, func(caller, n int) error {
				wallet := n%(wallets/callers)*callers + caller
				return all[caller%instances][names[i]](fmt.Sprint("wallet:", wallet), wallet)
			})
		}).shares(names)
	}
}

// BenchmarkTypicalQuiet gives each call an instance of its own, and a little over a second between uses.
func BenchmarkTypicalQuiet(b *testing.B) {
	const calls, gap = 12, 1100 * time.Millisecond
	tg, redis := typical(b)
	names := slices.Concat(comparisons...)
	took := make([][]float64, len(names))
	var all sync.WaitGroup
	for i, name := range names {
		call := everyCall(b, tg, redis)[name]
		all.Go(func() {
			time.Sleep(time.Until(time.Now().Truncate(gap).Add(gap + gap*time.Duration(i)/time.Duration(len(names)))))
			for tick := time.Tick(gap); len(took[i]) < calls; <-tick {
				began := time.Now()
				assert.NoError(b, call(name, i))
				took[i] = append(took[i], time.Since(began).Seconds()*1000)
			}
		})
	}
	all.Wait()
	for _, group := range comparisons {
		base := middle(took[slices.Index(names, group[0])])
		for _, name := range group {
			ms := middle(took[slices.Index(names, name)])
			fmt.Printf("  %-32s %5.1f ms, %.2f of the speed of %s\n", name, ms, base/ms, group[0])
		}
	}
}

// BenchmarkTypicalWorkers has instances work on one kind, whose lock they share.
func BenchmarkTypicalWorkers(b *testing.B) {
	tg, _ := typical(b)
	runs := newCountdown()
	var banks []bank
	var inTx, plain []*tasks.Queue
	for range instances {
		k := pgxBank(b, tg)
		q, _ := queueOn(b, tg)
		require.NoError(b, q.Handle("job", runs.handle))
		banks, inTx, plain = append(banks, k), append(inTx, k.queue(b, runs)), append(plain, q)
	}
	workOff := func(n int, queues ...*tasks.Queue) sample {
		request(b, queues[0], n, newKey)
		return runs.time(b, n, queues...)
	}
	names := []string{noLock, "HandleTx, one instance", "HandleTx, six"}
	takeTurns(b, names, func(i int) sample {
		if i == 0 {
			return spin(b, 16*instances, roundTime, func(caller, n int) error {
				return banks[caller%instances].unlocked((n*16*instances + caller) % wallets)
			})
		}
		return workOff(2000, inTx[:1+(i-1)*(instances-1)]...)
	}).shares(names)
	names = []string{"Handle, one instance", "Handle, six"}
	takeTurns(b, names, func(i int) sample { return workOff(10_000, plain[:1+i*(instances-1)]...) }).shares(names)
}
