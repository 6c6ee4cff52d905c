package metrics_test

import (
	"context"
	"io"
	"log/slog"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/metrics"
	"github.com/sqllock/sqllock/sqllocktest"
	"github.com/sqllock/sqllock/tasks"
)

func TestTasks(t *testing.T) {
	db, c := sqllocktest.New(t), metrics.New()
	q, err := tasks.New(db.Handle, db.Locker, tasks.WithHook(c.Task), tasks.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(t, err)
	require.NoError(t, q.Handle("mail", func(_ context.Context, task tasks.Task) error {
		if task.Key == "bad" {
			return io.EOF
		}
		return nil
	}, tasks.WithRetries(1, time.Second)))
	depth := metrics.QueueDepth(q)
	require.Equal(t, map[string]float64{"tasks_counted": 1}, values(depth))

	require.NoError(t, q.EnqueueAll(t.Context(), []tasks.Request{{Kind: "mail", Key: "good"}, {Kind: "mail", Key: "bad"}, {Kind: "unhandled"}, {Kind: "unhandled"}}))
	require.NoError(t, q.Enqueue(t.Context(), tasks.Request{Kind: "mail"}, tasks.After(time.Hour)))
	db.Advance(time.Minute)
	require.Equal(t, map[string]float64{
		"task_runs_total mail succeeded": 1, "task_runs_total mail failed": 2, "task_run_seconds mail": 3, "task_deaths_total mail": 1,
	}, values(c))
	require.Equal(t, map[string]float64{
		"tasks_counted": 1, "tasks mail delayed": 1, "tasks mail dead": 1, "tasks unhandled waiting": 2, "tasks_oldest_seconds unhandled": 60,
	}, values(depth))

	// A failure leaves no old counts, and does not fail the scrape.
	_, err = db.Pool.Exec("DROP TABLE sqllock_tasks")
	require.NoError(t, err)
	require.Empty(t, values(depth))
}

func TestExpectTaskStartsCountersAtZero(t *testing.T) {
	c, registry := metrics.New(), prometheus.NewPedanticRegistry()
	registry.MustRegister(c)
	c.ExpectTask("mail")
	families, err := registry.Gather()
	require.NoError(t, err)
	series := map[string]int{}
	for _, f := range families {
		series[f.GetName()] = len(f.GetMetric())
	}
	require.Subset(t, series, map[string]int{"sqllock_task_runs_total": 6, "sqllock_task_deaths_total": 1})
}
