// Package bench races sqllock against Redis, ZooKeeper and hand-written SQL.
package bench

import (
	"fmt"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
)

const (
	pg    = servers.Postgres
	my    = servers.MySQL
	maria = servers.MariaDB
)

func on(b *testing.B, strategy string, kind servers.Kind) target.Target {
	return target.New(b, target.Pair{Strategy: strategy, Kind: kind})
}

// lineUp returns ours, each followed by plain SQL if asked.
func lineUp(b *testing.B, withPlain bool, strategies []string, kinds ...servers.Kind) (all []contestant) {
	for _, strategy := range strategies {
		for _, kind := range kinds {
			tg := on(b, strategy, kind)
			if all = append(all, ours(tg)); withPlain {
				all = append(all, plain(tg))
			}
		}
	}
	return all
}

func peers(b *testing.B) (redis, zookeeper string) {
	return servers.StartRedis(b).Addr, servers.StartZooKeeper(b, 1)[0].Addr
}

var inRows, inSessions = dburl.Strategies[:1], dburl.Strategies[1:]

func BenchmarkManyKeys(b *testing.B) {
	redis, zookeeper := peers(b)
	r := race(b, everNew(64), slices.Concat(
		lineUp(b, true, inRows, pg, my), lineUp(b, false, inSessions, pg, my),
		[]contestant{withRedsync(redis), withRedislock(redis), onRedis(redis), onZooKeeper(zookeeper)},
	)...)
	r.atLeast(4, "uniquekey/postgres", "plain uniquekey/postgres")
	r.atLeast(1.2, "uniquekey/postgres", "redsync")
	r.atLeast(3.5, "uniquekey/mysql", "plain uniquekey/mysql")
	r.atLeast(3, "advisory/postgres", "redsync")
	r.atLeast(1.5, "advisory/mysql", "redsync")
}

// BenchmarkBareCycles races uniquekey on Postgres against the fastest Redis lock.
func BenchmarkBareCycles(b *testing.B) {
	redis := servers.StartRedis(b).Addr
	for _, c := range []struct {
		callers int
		goal    float64
	}{{64, 1.1}, {512, 2}} {
		b.Run(fmt.Sprint(c.callers), func(b *testing.B) {
			r := race(b, everNew(c.callers), ours(on(b, "uniquekey", pg)), withRedislock(redis))
			r.atLeast(c.goal, "uniquekey/postgres", "redislock")
			atMost("uniquekey/postgres, own CPU in µs", r.median("uniquekey/postgres", cpu), 15)
		})
	}
}

func BenchmarkOneGoroutine(b *testing.B) {
	redis, zookeeper := peers(b)
	r := race(b, everNew(1), append(lineUp(b, true, dburl.Strategies, pg, my), withRedsync(redis), withRedislock(redis), onRedis(redis), onZooKeeper(zookeeper))...)
	r.atLeast(1, "uniquekey/postgres", "plain uniquekey/postgres")
	r.atLeast(0.8, "uniquekey/mysql", "plain uniquekey/mysql")
	for _, name := range []string{"advisory/postgres", "advisory/mysql", "forupdate/postgres", "forupdate/mysql"} {
		r.atLeast(0.7, name, "plain "+name)
	}
}

func BenchmarkHotKey(b *testing.B) {
	redis, zookeeper := peers(b)
	all := lineUp(b, false, dburl.Strategies, pg, my)
	r := race(b, hotKey, append(all, plain(on(b, "uniquekey", my)), withZooKeeper(zookeeper), onRedis(redis), onZooKeeper(zookeeper))...)
	r.atLeast(1.3, "uniquekey/postgres", "go-zookeeper")
	r.atLeast(5, "uniquekey/mysql", "plain uniquekey/mysql")
	for _, c := range all {
		got := r.median(c.name, fairness)
		verdict(c.name+" fairness", got, "at least", 0.7, got >= 0.7)
	}
}

func BenchmarkHandOff(b *testing.B) {
	redis, zookeeper := peers(b)
	all := lineUp(b, false, dburl.Strategies, pg, my)
	r := race(b, handOff, append(all, withZooKeeper(zookeeper), onRedis(redis), onZooKeeper(zookeeper))...)
	for i, c := range all {
		atMost(c.name+" / go-zookeeper, time", r.ratio(c.name, "go-zookeeper", p50), []float64{2, 4}[i%2])
	}
}

// BenchmarkElsewhere has no goals. The delay is half a millisecond each way.
func BenchmarkElsewhere(b *testing.B) {
	for _, goroutines := range []int{1, 64} {
		b.Run(fmt.Sprint(goroutines), func(b *testing.B) {
			slow, link := on(b, "uniquekey", pg).Proxied(b)
			link.Delay(500 * time.Microsecond)
			delayed, delayedPlain := ours(slow), plain(slow)
			delayed.name, delayedPlain.name = delayed.name+" +1ms", delayedPlain.name+" +1ms"
			race(b, everNew(goroutines), slices.Concat(
				lineUp(b, false, inRows, pg, servers.PgBouncer, maria, target.SQLite), lineUp(b, false, []string{"advisory"}, maria),
				[]contestant{fenced(on(b, "uniquekey", pg)), fenced(on(b, "uniquekey", my)), delayed, delayedPlain},
			)...)
		})
	}
}

func BenchmarkMillionRows(b *testing.B) {
	const digits = "(SELECT 0 AS d UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6 UNION SELECT 7 UNION SELECT 8 UNION SELECT 9)"
	var all []contestant
	for _, kind := range []servers.Kind{pg, my} {
		tg := on(b, "uniquekey", kind)
		key := map[servers.Kind]string{pg: "convert_to(%s, 'UTF8')", my: "%s"}[kind]
		tg.Connect(b).MustExec(b, fmt.Sprintf("INSERT INTO sqllock_locks SELECT "+key+", 'AAAAAAAAAAAAAAAAAAAAAAAAAA', 'host:1', 0, 0 FROM %[2]s a, %[2]s b, %[2]s c, %[2]s d, %[2]s e, %[2]s f ORDER BY 1",
			"concat('order-100', a.d, b.d, c.d, d.d, e.d, f.d, '0x')", digits))
		full := ours(tg, sqldb.WithoutReaper())
		full.name += " full"
		all = append(all, ours(on(b, "uniquekey", kind), sqldb.WithoutReaper()), full)
	}
	for _, goroutines := range []int{1, 64} {
		b.Run(fmt.Sprint(goroutines), func(b *testing.B) {
			r := race(b, everNew(goroutines), all...)
			for i := 0; i < len(all); i += 2 {
				atMost(all[i+1].name+" / empty, time", r.ratio(all[i].name, all[i+1].name, rate), 1.5)
			}
		})
	}
}

// BenchmarkHeldLeases watches 10,000 leases for a whole TTL.
func BenchmarkHeldLeases(b *testing.B) {
	const leases, window = 10_000, ttl
	fmt.Printf("\n%s\n", b.Name())
	for _, kind := range []servers.Kind{pg, my} {
		tg, link := on(b, "uniquekey", kind).Proxied(b)
		c := connect(b, tg)
		l := c.Locker(b)
		heap, goroutines := footprint()
		held := make([]*lock.Lease, leases)
		var wg sync.WaitGroup
		for g := range 50 {
			wg.Go(func() {
				for i := g; i < leases; i += 50 {
					var err error
					held[i], err = l.Acquire(ctx, newKey())
					assert.NoError(b, err)
				}
			})
		}
		wg.Wait()
		time.Sleep(2 * time.Second) // for the connections that took them to go back

		trips, connections := link.RoundTrips(), 0
		for start := time.Now(); time.Since(start) < window; time.Sleep(10 * time.Millisecond) {
			connections = max(connections, c.Stats().InUse)
		}
		atMost(string(kind)+": round trips a second", float64(link.RoundTrips()-trips)/window.Seconds(), 10)
		atMost(string(kind)+": connections", float64(connections), 3)
		heapNow, goroutinesNow := footprint()
		atMost(string(kind)+": KB a lease", (heapNow-heap)/1024/leases, 2)
		atMost(string(kind)+": goroutines for 100 leases, the proxy's included", (goroutinesNow-goroutines)*100/leases, 1)
		for _, lease := range held {
			assert.NoError(b, lease.Context().Err())
		}
		assert.NoError(b, l.Close(ctx))
	}
	b.ReportMetric(0, "ns/op")
}

func footprint() (heap, goroutines float64) {
	runtime.GC()
	var m runtime.MemStats
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc), float64(runtime.NumGoroutine())
}
