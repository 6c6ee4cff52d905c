package cron

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/scheduler"
)

// runMany runs a scheduler with default settings and n jobs until cleanup.
func runMany(b *testing.B, tg target.Target, n int, spec string, fn func(context.Context, scheduler.Run) error) *scheduler.Scheduler {
	c := tg.Connect(b)
	c.SetMaxOpenConns(16)
	c.SetMaxIdleConns(16)
	s, err := scheduler.New(c.Handle, c.Locker(b))
	require.NoError(b, err)
	for i := range n {
		require.NoError(b, s.Add(fmt.Sprint("job ", i), spec, fn))
	}
	done := make(chan error)
	go func() { done <- s.Run(b.Context()) }()
	b.Cleanup(func() { require.NoError(b, <-done) })
	return s
}

// BenchmarkThousandJobs reports how late 1,000 per-minute jobs start on three instances.
func BenchmarkThousandJobs(b *testing.B) {
	const jobs = 1000
	for _, pair := range target.Pairs() {
		b.Run(pair.String(), func(b *testing.B) {
			tg := target.New(b, pair)
			started := make(chan time.Duration, 2*jobs)
			spec := fmt.Sprintf("%d * * * * *", time.Now().Add(5*time.Second).Second())
			for range 3 {
				runMany(b, tg, jobs, spec, func(_ context.Context, run scheduler.Run) error { started <- time.Since(run.Tick); return nil })
			}
			var late []time.Duration
			for b.Loop() {
				for range jobs {
					late = append(late, <-started)
				}
			}
			slices.Sort(late)
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(late[len(late)/2].Seconds(), "median-s-late")
			b.ReportMetric(late[len(late)-1].Seconds(), "max-s-late")
		})
	}
}

// BenchmarkIdle counts the round trips of an idle instance with 1,000 jobs, the reaper's included.
func BenchmarkIdle(b *testing.B) {
	const window = 30 * time.Second
	for _, pair := range target.Databases("postgres", "mysql") {
		b.Run(string(pair.Kind), func(b *testing.B) {
			tg, link := target.New(b, pair).Proxied(b)
			runMany(b, tg, 1000, rarely, func(context.Context, scheduler.Run) error { return nil })
			time.Sleep(5 * time.Second) // start-up
			before := link.RoundTrips()
			for b.Loop() {
				time.Sleep(window)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(link.RoundTrips()-before)/b.Elapsed().Seconds(), "round-trips/s")
		})
	}
}

// startUp is how long instances are given, once the jobs exist, to read each other's schedules.
const startUp = 10 * time.Second

func awaitCount(b *testing.B, db target.Client, want int, query string) {
	for deadline := time.Now().Add(5 * time.Minute); db.Int(b, query) != int64(want); time.Sleep(250 * time.Millisecond) {
		require.True(b, time.Now().Before(deadline), "%s is not %d", query, want)
	}
}

// BenchmarkOneTick reports how fast three instances get through empty jobs that share
// a tick, from the tick until the last has ended.
func BenchmarkOneTick(b *testing.B) {
	for _, pair := range target.Databases("postgres", "mysql") {
		for _, jobs := range []int{10_000, 50_000} {
			b.Run(fmt.Sprint(pair.Kind, "/", jobs), func(b *testing.B) {
				tg := target.New(b, pair)
				db := tg.Connect(b)
				tick := time.Now().UTC().Add(startUp + time.Duration(jobs)*time.Millisecond).Truncate(time.Second)
				var ran atomic.Int64
				all := make(chan struct{})
				for range 3 {
					runMany(b, tg, jobs, tick.Format("5 4 15 * * *"), func(context.Context, scheduler.Run) error {
						if ran.Add(1) == int64(jobs) {
							close(all)
						}
						return nil
					})
				}
				awaitCount(b, db, jobs, "SELECT count(*) FROM sqllock_jobs")
				require.Greater(b, time.Until(tick), time.Second, "the instances were too slow to start")
				time.Sleep(time.Until(tick))
				select {
				case <-all:
				case <-time.After(5 * time.Minute):
					b.Fatalf("only %d ran", ran.Load())
				}
				awaitCount(b, db, jobs, "SELECT count(*) FROM sqllock_runs WHERE outcome = 'succeeded'")
				took := time.Duration(db.Int(b, "SELECT max(end_time - tick) FROM sqllock_runs")) * time.Microsecond
				require.EqualValues(b, jobs, ran.Load())
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(jobs)/took.Seconds(), "jobs/s")
				b.ReportMetric(float64(took.Microseconds())/float64(jobs), "µs/job")
			})
		}
	}
}
