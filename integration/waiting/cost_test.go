package waiting

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/leases"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
)

var (
	direct = []servers.Kind{servers.Postgres, servers.MySQL}
	crowds = map[string]lock.Option{"readers": lock.Shared(), "fair": lock.Fair()}
)

func TestAWaiterDoesNotReadTheWholeQueue(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL, servers.MariaDB), func(t *testing.T, tg target.Target) {
		for name, kind := range crowds {
			require.Less(t, crowd(t, tg, 300, kind, func(context.Context, *lock.Locker) {}), 10_000, name)
		}
	})
}

func TestFairWaitersAreWokenByTheServer(t *testing.T) {
	target.Each(t, target.Pairs(direct...), func(t *testing.T, tg target.Target) {
		const n = 4
		ctx, observer := bounded(t), tg.Connect(t)
		holder := target.Acquire(t, instance(t, tg), key)
		var lockers []*lock.Locker
		for range n {
			lockers = append(lockers, instance(t, tg, lock.Fair()))
		}
		served := together(t, n, func(i int) error { return lockers[i].Do(ctx, key, target.Nothing) })
		blocked := "SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND (state = 'User lock' OR info LIKE '%sqllock_anchors%UPDATE')"
		if tg.Kind.IsPostgres() {
			blocked = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
		}
		await.Until(t, "every waiter is blocked in the server", func() bool { return observer.Int(t, blocked) >= n })
		require.NoError(t, holder.Release(ctx))
		served()
	})
}

func TestAPermitWaiterLooksAtAllSlotsAtOnce(t *testing.T) {
	target.Each(t, target.Pairs(direct...), func(t *testing.T, tg target.Target) {
		n := map[bool]int{true: 12, false: 100}[tg.Strategy == "forupdate"] // a connection each
		require.LessOrEqual(t, permitWaiter(t, tg, n, 2*time.Second), 30.0)
	})
}

func TestPassingARowTakesOneRoundTrip(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		proxied, network := tg.Proxied(t)
		ctx := bounded(t)
		table, err := leases.Open(store.Of(proxied.Connect(t, sqldb.WithoutReaper()).Handle), "test", 1)
		require.NoError(t, err)
		defer table.Close(ctx)
		row, err := table.Take(ctx, key, "first", time.Minute)
		require.NoError(t, err)
		pass := func(owner string) (roundTrips int) {
			before := network.RoundTrips()
			row, err = row.Pass(ctx, owner)
			require.NoError(t, err)
			require.NotNil(t, row)
			return network.RoundTrips() - before
		}
		pass("second") // which prepares the statement
		require.Equal(t, 1, pass("third"))
	})
}

// A release and a take would be two round trips a turn. How many turns take only one depends on
// the machine, since a key is handed on for only a few milliseconds at a time. So it is not parallel.
func TestHandingAKeyToLocalWaitersSavesRoundTrips(t *testing.T) {
	tg := target.New(t, target.Pair{Strategy: "uniquekey", Kind: servers.Postgres})
	const callers, turns = 8, 50
	proxied, network := tg.Proxied(t)
	ctx, l := bounded(t), instance(t, proxied)
	require.NoError(t, l.Do(ctx, key, target.Nothing))
	before := network.RoundTrips()
	together(t, callers, func(int) (err error) {
		for i := 0; i < turns && err == nil; i++ {
			err = l.Do(ctx, key, target.Nothing)
		}
		return err
	})()
	require.Less(t, network.RoundTrips()-before, 2*callers*turns)
}

// Before every locker has had a turn, none may have had more than a few streaks.
func TestNobodyStarvesWhereWaitersPoll(t *testing.T) {
	target.Each(t, target.Databases(target.SQLite, servers.PgBouncer), func(t *testing.T, tg target.Target) {
		const most = 100 // turns of 5 ms; a streak has 20 at most
		turns := busyKey(t, tg, 8, func(turns []int64) bool { return slices.Min(turns) >= 3 || slices.Max(turns) > most })
		require.LessOrEqual(t, slices.Max(turns), int64(most), describe(turns))
	})
}

func BenchmarkCrowd(b *testing.B) {
	for _, pair := range target.Databases(direct...) {
		for name, kind := range crowds {
			for _, n := range []int{500, 5000} {
				b.Run(fmt.Sprint(pair.Kind, "/", name, "/", n), func(b *testing.B) {
					tg := target.New(b, pair)
					var serving time.Duration
					var unrelated []time.Duration
					bytes := crowd(b, tg, n, kind, func(ctx context.Context, l *lock.Locker) {
						start := time.Now()
						for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
							began := time.Now()
							_ = l.Do(context.WithoutCancel(ctx), "unrelated", target.Nothing)
							unrelated = append(unrelated, time.Since(began))
						}
						serving = time.Since(start)
					})
					slices.Sort(unrelated)
					b.ReportMetric(float64(bytes), "bytes/waiter")
					b.ReportMetric(serving.Seconds()*1000/float64(n), "ms/waiter")
					b.ReportMetric(unrelated[len(unrelated)/2].Seconds()*1000, "unrelated-median-ms")
					b.ReportMetric(unrelated[len(unrelated)-1].Seconds()*1000, "unrelated-worst-ms")
				})
			}
		}
	}
}

func BenchmarkFairLockers(b *testing.B) {
	for _, pair := range target.Pairs(direct...) {
		b.Run(pair.String(), func(b *testing.B) { b.ReportMetric(fairLockers(b, target.New(b, pair), 30, 20), "trips/grant") })
	}
}

func BenchmarkPermitWaiter(b *testing.B) {
	for _, pair := range target.Pairs(direct...) {
		n := map[bool]int{true: 60, false: 500}[pair.Strategy == "forupdate"]
		b.Run(pair.String(), func(b *testing.B) { b.ReportMetric(permitWaiter(b, target.New(b, pair), n, 3*time.Second), "trips/s") })
	}
}

func BenchmarkBusyKey(b *testing.B) {
	for _, pair := range target.Databases(target.SQLite, servers.PgBouncer) {
		b.Run(string(pair.Kind), func(b *testing.B) {
			tg, end := target.New(b, pair), time.Now().Add(15*time.Second)
			turns := busyKey(b, tg, 20, func([]int64) bool { return time.Now().After(end) })
			b.ReportMetric(float64(slices.Min(turns)), "fewest-turns")
			b.ReportMetric(float64(slices.Max(turns)), "most-turns")
			b.ReportMetric(float64(sum(turns))/15, "turns/s")
		})
	}
}

func TestAHolderOfManyKeysStillWakesWaiters(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		l, observer := instance(t, tg), tg.Connect(t)
		for _, name := range manyKeys(6) {
			target.Acquire(t, l, name)
		}
		await.Until(t, "the idle leases have the signals that are taken in case", func() bool { return observer.Int(t, advisoryLocks) == 4 })
		require.NoError(t, l.Do(bounded(t), key, func(ctx context.Context) error {
			_, err := observer.ExecContext(ctx, "SELECT pg_sleep(0.02)") // long enough for a signal
			return err
		}))
		target.Acquire(t, l, key)
		await.Until(t, "the key that is taken again has a signal", func() bool { return observer.Int(t, advisoryLocks) == 5 })
	})
}
