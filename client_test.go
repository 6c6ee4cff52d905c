package sqllock_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/dashboard"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/metrics"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
	"github.com/sqllock/sqllock/sqllocktest"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/txlock"
)

var quiet = sqllock.WithLogger(slog.New(slog.DiscardHandler))

func noWrites(context.Context, *sql.Tx) error { return nil }

func get(h http.Handler, path string) string {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, path, nil))
	return w.Body.String()
}

func TestCloseLetsATaskFinishWithEveryPart(t *testing.T) {
	c, ctx := sqllocktest.New(t).Client(), t.Context()
	started, finished, ran := make(chan struct{}), make(chan error, 1), make(chan error)
	require.NoError(t, c.Tasks.Handle("slow", func(ctx context.Context, _ tasks.Task) error {
		close(started)
		for !errors.Is(c.Check(ctx), lock.ErrClosed) {
			time.Sleep(time.Millisecond)
		}
		_, err := c.Requests.Do(ctx, idempotency.Request{Key: "k"}, func(ctx context.Context) ([]byte, error) {
			return nil, c.Lock(ctx, "k", func(ctx context.Context) error { return c.Tx(ctx, noWrites) })
		})
		finished <- err
		return nil
	}))
	require.NoError(t, c.Tasks.Enqueue(ctx, tasks.Request{Kind: "slow"}))
	go func() { ran <- c.Run(ctx) }()
	<-started
	require.ErrorContains(t, c.Run(ctx), "already running")

	require.NoError(t, c.Close(ctx))
	require.Len(t, finished, 1)
	require.NoError(t, errors.Join(<-finished, <-ran, c.Close(ctx)))
	for _, err := range []error{c.Run(ctx), c.Check(ctx), c.LockTx(ctx, "k", noWrites), c.Tx(ctx, noWrites), c.RunOnce(ctx, "k", noWrites)} {
		require.ErrorIs(t, err, lock.ErrClosed)
	}
}

func TestOpenNamesAMistake(t *testing.T) {
	db := sqllocktest.New(t)
	for want, option := range map[string]sqllock.Option{
		"TTL 1ms":               sqllock.WithTTL(time.Millisecond),
		"sqllock.WithNamespace": sqllock.WithLockOptions(lock.WithNamespace("locks")),
		"needs a function":      sqllock.WithStrategy(nil),
		"0 workers":             sqllock.WithTaskOptions(tasks.WithWorkers(0)),
		"needs a registry":      metrics.Prometheus(nil),
	} {
		_, err := sqllock.Open(t.Context(), db.Handle, option)
		require.ErrorContains(t, err, want)
	}
}

func TestTheNamespaceReachesEveryPart(t *testing.T) {
	db, ctx := sqllocktest.New(t), t.Context()
	a, twin, b := db.Client(sqllock.WithNamespace("alpha")), db.Client(sqllock.WithNamespace("alpha")), db.Client()
	ran := 0
	for _, c := range []*sqllock.Client{a, twin, b} {
		require.NoError(t, c.RunOnce(ctx, "k", func(context.Context, *sql.Tx) error { ran++; return nil }))
		_, err := c.Requests.Do(ctx, idempotency.Request{Key: "k"}, func(context.Context) ([]byte, error) { ran += 10; return nil, nil })
		require.NoError(t, err)
	}
	require.Equal(t, 22, ran)

	require.NoError(t, a.Lock(ctx, "k", func(context.Context) error {
		tx, err := db.Pool.Begin()
		require.NoError(t, err)
		require.ErrorIs(t, txlock.TryLock(ctx, twin.DB, tx, "k"), lock.ErrBusy)
		return errors.Join(tx.Rollback(), b.LockTx(ctx, "k", noWrites))
	}))
	page := dashboard.For(a, func(*http.Request) dashboard.Access { return dashboard.Read })
	require.Contains(t, get(page, "/"), `namespace <bdi class="key">alpha`)
}

func TestRunOnceIsNotForgotten(t *testing.T) {
	db, ctx, failure := sqllocktest.New(t), t.Context(), errors.New("on purpose")
	c := db.Client(sqllock.WithRequestOptions(idempotency.WithRetention(time.Second)))
	fail := func(context.Context, *sql.Tx) error { return failure }
	require.ErrorIs(t, c.RunOnce(ctx, "backfill", fail), failure)
	require.NoError(t, c.RunOnce(ctx, "backfill", noWrites))
	db.Jump(100 * 365 * 24 * time.Hour)
	_, err := reaper.Once(ctx, db.Handle)
	require.NoError(t, err)
	require.NoError(t, c.RunOnce(ctx, "backfill", fail))
}

func TestTxIsGuardedByALease(t *testing.T) {
	c, ctx := sqllocktest.New(t).Client(), t.Context()
	lease, err := c.Locker.Acquire(ctx, "k")
	require.NoError(t, err)
	held := context.WithoutCancel(lease.Context())
	require.NoError(t, errors.Join(c.Tx(held, noWrites), lease.Release(ctx)))
	require.ErrorIs(t, c.Tx(held, noWrites), lock.ErrLost)
	require.NoError(t, c.Lock(ctx, "k", func(ctx context.Context) error { return c.Tx(ctx, noWrites) }, lock.WithPermits(2)))
}

func TestMetricsOfAClient(t *testing.T) {
	db, ctx, registry := sqllocktest.New(t), t.Context(), prometheus.NewPedanticRegistry()
	c, scrape := db.Client(metrics.Prometheus(registry)), promhttp.HandlerFor(registry, promhttp.HandlerOpts{})
	const invoice = scheduler.Kind[int]("invoice")
	require.NoError(t, invoice.Handle(c.Cron, func(context.Context, scheduler.Run, int) error { return nil }))
	require.NoError(t, c.Tasks.Handle("receipt", func(context.Context, tasks.Task) error { return nil }))
	require.Contains(t, get(scrape, "/"), `sqllock_job_runs_total{name="invoice",outcome="failed"} 0`)
	require.Contains(t, get(scrape, "/"), `sqllock_task_deaths_total{kind="receipt"} 0`)

	for tenant := range 3 {
		require.NoError(t, invoice.Schedule(ctx, c.Cron, "tenant "+strconv.Itoa(tenant), "@daily", tenant))
	}
	db.Advance(24 * time.Hour)
	require.Contains(t, get(scrape, "/"), `sqllock_job_runs_total{name="invoice",outcome="succeeded"} 3`)
	require.Contains(t, get(scrape, "/"), "sqllock_tasks_counted 1")
	require.NotContains(t, get(scrape, "/"), "tenant")

	require.NoError(t, c.Close(ctx))
	db.Client(metrics.Prometheus(registry)) // the first has left the registry
}

func TestATxlockHasTheEventsOfALease(t *testing.T) {
	db, ctx, events := sqllocktest.New(t), t.Context(), make(chan lock.Event, 10)
	handle := sqlitedb.New(db.Pool, txlock.WithHook(func(e lock.Event) { events <- e }))
	expect := func(kind lock.EventKind, key string, untracked bool) {
		e := <-events
		require.Equal(t, lock.Event{Kind: kind, Keys: []string{key}, Untracked: untracked, Duration: e.Duration, Err: e.Err}, e)
	}
	require.NoError(t, txlock.Do(ctx, handle, "outer", func(ctx context.Context, tx *sql.Tx) error { return txlock.Lock(ctx, handle, tx, "inner") }))
	expect(lock.Acquired, "outer", false)
	expect(lock.Acquired, "inner", false)
	expect(lock.Released, "outer", false)
	expect(lock.Released, "inner", false)

	_, err := db.Locker.Acquire(ctx, "leased")
	require.NoError(t, err)
	tx, err := db.Pool.Begin()
	require.NoError(t, err)
	defer tx.Rollback()
	require.ErrorIs(t, txlock.TryLock(ctx, handle, tx, "leased"), lock.ErrBusy)
	expect(lock.Busy, "leased", false)
	require.NoError(t, txlock.Lock(ctx, handle, tx, "free"))
	expect(lock.Acquired, "free", true)
}

func TestAValueThatDoesNotDecodeIsNotRetried(t *testing.T) {
	type order struct{ ID int }
	db, ctx := sqllocktest.New(t), t.Context()
	c := db.Client(quiet)
	require.NoError(t, errors.Join(
		tasks.Kind[order]("ship").HandleTx(c.Tasks, func(context.Context, *sql.Tx, tasks.Task, order) error { return nil }),
		tasks.Kind[string]("ship").Enqueue(ctx, c.Tasks, "17", "seventeen"),
		scheduler.Kind[order]("bill").Handle(c.Cron, func(context.Context, scheduler.Run, order) error { return nil }, scheduler.WithRetries(3, 0)),
		scheduler.Kind[string]("bill").Schedule(ctx, c.Cron, "17", "@daily", "seventeen")))
	db.Fire("17")

	dead, err := c.Tasks.List(ctx, tasks.Query{State: tasks.Dead})
	require.NoError(t, err)
	require.Len(t, dead, 1)
	require.Equal(t, 1, dead[0].Attempts)
	require.Contains(t, dead[0].Error, "cannot unmarshal string")
	history, err := c.Cron.History(ctx, scheduler.Query{Job: "17"})
	require.NoError(t, err)
	require.Len(t, history, 1)
	require.Contains(t, history[0].Error, "cannot unmarshal string")

	type hidden struct{ id int }
	require.ErrorContains(t, tasks.Kind[hidden]("ship").Enqueue(ctx, c.Tasks, "", hidden{17}), "no exported field")
}

func TestPgxCodeOnSQLiteGetsAnError(t *testing.T) {
	err := sqllocktest.New(t).Client().Tx(t.Context(), func(ctx context.Context, _ *sql.Tx) error {
		tx, _ := pgdb.TxFrom(ctx)
		return tx.QueryRow(ctx, "SELECT 1").Scan(new(int))
	})
	require.ErrorContains(t, err, "sqllocktest.On")
}
