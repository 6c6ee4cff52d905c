package cron

import (
	"context"
	"fmt"
	"slices"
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
