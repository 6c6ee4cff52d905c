package metrics_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/memory"
	"github.com/sqllock/sqllock/metrics"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
)

// values returns each series' value, or its count of observations.
func values(c prometheus.Collector) map[string]float64 {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	families, err := registry.Gather()
	if err != nil {
		log.Fatal(err)
	}
	all := map[string]float64{}
	for _, f := range families {
		for _, m := range f.GetMetric() {
			name := strings.TrimPrefix(f.GetName(), "sqllock_")
			for _, label := range m.GetLabel() {
				name += " " + label.GetValue()
			}
			if value := m.GetCounter().GetValue() + m.GetGauge().GetValue() + float64(m.GetHistogram().GetSampleCount()); value != 0 {
				all[name] = value
			}
		}
	}
	return all
}

func TestEveryHook(t *testing.T) {
	c := metrics.New()
	heard := make(chan lock.EventKind, 10)
	l, err := lock.New(memory.New(), lock.WithHook(func(e lock.Event) { c.Lock(e); heard <- e.Kind }), lock.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	defer l.Close(context.Background())
	_, err = l.Acquire(t.Context(), "secret key")
	require.NoError(t, err)
	_, err = l.TryAcquire(t.Context(), "secret key")
	require.ErrorIs(t, err, lock.ErrBusy)
	_, err = l.AcquireAll(t.Context(), nil)
	require.ErrorIs(t, err, lock.ErrInvalidKey)
	_, err = l.Acquire(t.Context(), "other", lock.WithMaxHold(time.Millisecond))
	require.NoError(t, err)
	for range 5 {
		<-heard
	}

	tick := time.Unix(1000, 0)
	c.Job(scheduler.Record{Job: "j", Tick: tick, Attempt: 1, Start: tick.Add(time.Second), Duration: time.Second, Outcome: scheduler.Succeeded})
	c.Job(scheduler.Record{Job: "j", Outcome: scheduler.Missed})
	c.Request(idempotency.Replayed)
	c.Reaped("sqllock_locks", 7)
	c.Rerun(sqldb.Rerun{Call: "request", Cause: "deadlock"})
	require.Equal(t, map[string]float64{
		"lock_attempts_total acquired": 2, "lock_attempts_total busy": 1, "lock_attempts_total failed": 1,
		"lock_wait_seconds": 4, "lock_hold_seconds": 1, "locks_held": 1, "locks_lost_total": 1,
		"job_runs_total j succeeded": 1, "job_runs_total j missed": 1, "job_lateness_seconds j": 1, "job_last_success_timestamp_seconds j": 1002,
		"idempotency_requests_total replayed": 1, "reaped_rows_total sqllock_locks": 7, "transaction_reruns_total request deadlock": 1,
	}, values(c))
}

func Example() {
	// Register it with prometheus.MustRegister.
	collector := metrics.New(metrics.WithGroup(func(_, key string) string {
		kind, _, _ := strings.Cut(key, ":")
		return kind
	}))
	locker, err := lock.New(memory.New(), lock.WithHook(collector.Lock))
	if err != nil {
		log.Fatal(err)
	}
	for _, key := range []string{"account:1", "account:2"} {
		if err := locker.Do(context.Background(), key, func(context.Context) error { return nil }); err != nil {
			log.Fatal(err)
		}
	}
	if err := locker.Close(context.Background()); err != nil { // which waits for the hook
		log.Fatal(err)
	}
	fmt.Println(values(collector)["lock_hold_seconds account"])
	// Output: 2
}
