// Package traces tests contrib/otelsqllock under instrumented drivers.
package traces

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net/url"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/XSAM/otelsql"
	"github.com/exaring/otelpgx"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/contrib/otelsqllock"
	"github.com/sqllock/sqllock/election"
	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/mysqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/strategies/uniquekey"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/tracing"
	"github.com/sqllock/sqllock/txlock"
)

type app struct {
	*testing.T
	db       *sqldb.DB
	locker   *lock.Locker
	tracer   trace.Tracer
	ours     tracing.Tracer
	exporter *tracetest.InMemoryExporter
}

type setUp struct {
	kind             servers.Kind
	strategy, driver string
	sampler          sdktrace.Sampler
}

var setUps = map[string]setUp{
	"otelsql/postgres":           {servers.Postgres, "uniquekey", "otelsql", nil},
	"otelsql/postgres/forupdate": {servers.Postgres, "forupdate", "otelsql", nil},
	"otelsql/postgres/ratio":     {servers.Postgres, "uniquekey", "otelsql", sdktrace.TraceIDRatioBased(0.999999999)},
	"otelsql/postgres/filtered":  {servers.Postgres, "uniquekey", "filtered", sdktrace.AlwaysSample()},
	"otelsql/postgres/advisory":  {servers.Postgres, "advisory", "otelsql", nil},
	"otelsql/mysql/advisory":     {servers.MySQL, "advisory", "otelsql", nil},
	"otelpgx":                    {servers.Postgres, "advisory", "otelpgx", nil},
}

func each(t *testing.T, fn func(app)) {
	t.Parallel()
	for name, s := range setUps {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := app{T: t, exporter: tracetest.NewInMemoryExporter()}
			provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(a.exporter), sdktrace.WithSampler(s.sampler))
			tracer := otelsqllock.New(provider)
			a.ours = tracer
			a.tracer, a.db = provider.Tracer("app"), s.open(t, provider, sqldb.WithTracer(tracer), sqldb.WithLogger(target.Logger(t)))
			d, err := dburl.Database{Handle: a.db}.Strategy(s.strategy)
			require.NoError(t, err)
			a.locker = target.Client{Driver: d}.Locker(t, lock.WithTracer(tracer), lock.WithTTL(4*time.Second))
			fn(a)

			require.NoError(t, a.locker.Close(t.Context()))
			all := a.exporter.GetSpans()
			for _, span := range all {
				rooted := slices.ContainsFunc(all, func(root tracetest.SpanStub) bool {
					return root.SpanContext.TraceID() == span.SpanContext.TraceID() && !root.Parent.IsValid() &&
						(root.Name == "app" || strings.HasPrefix(root.Name, "sqllock.job ") || strings.HasPrefix(root.Name, "sqllock.task "))
				})
				assert.True(t, rooted, "an orphan: %s %v", span.Name, span.Attributes)
			}
		})
	}
}

func (s setUp) open(t *testing.T, provider trace.TracerProvider, opts ...sqldb.Option) *sqldb.DB {
	server := target.New(t, target.Pair{Strategy: s.strategy, Kind: s.kind}).Server
	if s.driver == "otelpgx" {
		config, err := pgxpool.ParseConfig(server.With("pool_max_conns", "8").URL())
		require.NoError(t, err)
		config.ConnConfig.Tracer = otelpgx.NewTracer(otelpgx.WithTracerProvider(provider))
		pool, err := pgxpool.NewWithConfig(context.Background(), config)
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		return pgdb.FromPool(pool, opts...)
	}
	var spans otelsql.SpanOptions
	if s.driver == "filtered" {
		spans.SpanFilter = func(ctx context.Context, _ otelsql.Method, _ string, _ []driver.NamedValue) bool {
			return !otelsqllock.Background(ctx)
		}
	}
	pool, err := otelsql.Open(server.Driver(), server.DSN(), otelsql.WithTracerProvider(provider), otelsql.WithSpanOptions(spans))
	require.NoError(t, err)
	t.Cleanup(func() { pool.Close() })
	if s.kind == servers.MySQL {
		return mysqldb.New(pool, opts...)
	}
	return pgdb.New(pool, opts...)
}

// A wrapped driver does not show its database, so the mistake is not refused.
func TestMistakenHandleLeavesThePoolUsable(t *testing.T) {
	server := target.New(t, target.Pair{Kind: servers.MySQL}).Server
	pool, err := otelsql.Open(server.Driver(), server.DSN())
	require.NoError(t, err)
	defer pool.Close()
	mistaken := pgdb.New(pool)
	require.NoError(t, txlock.Do(t.Context(), mysqldb.New(pool), "k", func(context.Context, *sql.Tx) error { return nil }))
	runtime.KeepAlive(mistaken)
}

// request runs fn in a span of the application's.
func (a app) request(fn func(context.Context)) trace.SpanContext {
	ctx, span := a.tracer.Start(a.Context(), "app")
	defer span.End()
	fn(ctx)
	return span.SpanContext()
}

func (a app) spans(name string, count int) (found tracetest.SpanStubs) {
	await.Until(a.T, name, func() bool {
		found = slices.DeleteFunc(a.exporter.GetSpans(), func(s tracetest.SpanStub) bool { return s.Name != name })
		return len(found) >= count
	})
	return found
}

func (a app) hasChild(parent tracetest.SpanStub) bool {
	return slices.ContainsFunc(a.exporter.GetSpans(), func(s tracetest.SpanStub) bool { return s.Parent.Equal(parent.SpanContext) })
}

func outcome(text string) attribute.KeyValue { return attribute.String("sqllock.outcome", text) }

func TestALockHasAWaitAndAHoldInItsCallersTrace(t *testing.T) {
	each(t, func(a app) {
		var inside trace.SpanContext
		parent := a.request(func(outer context.Context) {
			require.NoError(a, a.locker.Do(outer, "k\xff", func(ctx context.Context) error {
				inside = trace.SpanContextFromContext(ctx)
				require.ErrorIs(a, a.locker.TryDo(outer, "k\xff", nil), lock.ErrBusy)
				lease, _ := lock.FromContext(ctx)
				first := lease.Expiry()
				await.Until(a.T, "a renewal", func() bool { return lease.Expiry().After(first) })
				return nil
			}))
		})
		waits, hold := a.spans("sqllock.lock.wait", 2), a.spans("sqllock.lock.hold", 1)[0]
		require.Equal(a, parent, waits[0].Parent)
		require.Equal(a, parent, hold.Parent)
		require.Equal(a, inside, hold.SpanContext)
		require.Contains(a, hold.Attributes, attribute.StringSlice("sqllock.keys", []string{"k\uFFFD"}))
		require.Contains(a, waits[1].Attributes, outcome("busy"))
		require.Equal(a, codes.Unset, waits[1].Status.Code)
	})
}

func TestRequestsAndTxlocksHaveSpans(t *testing.T) {
	each(t, func(a app) {
		guard, err := idempotency.New(a.db)
		require.NoError(a, err)
		parent := a.request(func(ctx context.Context) {
			for range 2 {
				_, err := guard.DoTx(ctx, idempotency.Request{Key: "k"}, func(ctx context.Context, _ *sql.Tx) ([]byte, error) {
					return nil, txlock.Do(ctx, a.db, "wallet", func(context.Context, *sql.Tx) error { return nil })
				})
				require.NoError(a, err)
			}
			require.Panics(a, func() {
				_, _ = guard.Do(ctx, idempotency.Request{Key: "other"}, func(context.Context) ([]byte, error) { panic("on purpose") })
			})
		})
		require.NoError(a, guard.Close(a.Context()))
		requests, locked := a.spans("sqllock.request", 3), a.spans("sqllock.txlock", 1)[0]
		require.Equal(a, parent, requests[0].Parent)
		require.Contains(a, requests[0].Attributes, outcome("executed"))
		require.Contains(a, requests[1].Attributes, outcome("replayed"))
		require.Equal(a, sdktrace.Status{Code: codes.Error, Description: "panic: on purpose"}, requests[2].Status)
		require.Equal(a, requests[0].SpanContext, locked.Parent)
		wait := a.spans("sqllock.lock.wait", 1)[0]
		require.Equal(a, locked.SpanContext, wait.Parent)
		require.True(a, a.hasChild(wait), "the driver's span for the statement that waits")
	})
}

func TestASecondRunHasASpanWithItsCause(t *testing.T) {
	each(t, func(a app) {
		results := []error{fence.ErrStaleSnapshot, nil}
		a.request(func(ctx context.Context) {
			require.NoError(a, txlock.Do(ctx, a.db, "k", func(context.Context, *sql.Tx) (err error) {
				err, results = results[0], results[1:]
				return err
			}))
		})
		rerun := a.spans("sqllock.rerun", 1)[0]
		require.Equal(a, a.spans("sqllock.txlock", 1)[0].SpanContext, rerun.Parent)
		require.Contains(a, rerun.Attributes, attribute.String("sqllock.cause", "stale_snapshot"))
	})
}

func TestATxlocksWaitBehindItsOwnProcessHasASpan(t *testing.T) {
	each(t, func(a app) {
		a.request(func(outer context.Context) {
			require.NoError(a, txlock.Do(outer, a.db, "k", func(context.Context, *sql.Tx) error {
				ctx, cancel := context.WithTimeout(outer, 10*time.Millisecond)
				defer cancel()
				require.ErrorIs(a, txlock.Do(ctx, a.db, "k", nil), context.DeadlineExceeded)
				return nil
			}))
		})
		queued, waits := a.spans("sqllock.txlock", 2)[0], a.spans("sqllock.lock.wait", 1)
		require.Len(a, waits, 2)
		require.Equal(a, queued.SpanContext, waits[1].Parent)
	})
}

func TestJobsAndTasksBeginTracesAndTheirLoopsDoNot(t *testing.T) {
	each(t, func(a app) {
		s, err := scheduler.New(a.db, a.locker)
		require.NoError(a, err)
		require.NoError(a, s.AddTx("report", "* * * * * *", func(context.Context, *sql.Tx, scheduler.Run) error { return nil }))
		q, err := tasks.New(a.db, a.locker, tasks.WithLogger(target.Logger(a.T)))
		require.NoError(a, err)
		require.NoError(a, q.HandleTx("receipt", func(_ context.Context, _ *sql.Tx, task tasks.Task) error {
			switch task.Attempt {
			case 1:
				return errors.New("out of paper")
			case 2:
				panic("paper jam")
			}
			return nil
		}, tasks.WithRetries(2, 0)))
		e, err := election.New(a.db, target.Client{Driver: uniquekey.New(a.db)}.Locker(a, lock.WithTracer(a.ours)), "leader")
		require.NoError(a, err)

		var origins []trace.SpanContext
		for range 2 {
			origins = append(origins, a.request(func(ctx context.Context) {
				require.NoError(a, q.Enqueue(ctx, tasks.Request{Kind: "receipt", Key: "17"}))
			}).WithRemote(true))
		}
		ctx, stop := context.WithCancel(a.Context())
		var loops sync.WaitGroup
		defer loops.Wait()
		defer stop()
		loops.Go(func() { assert.NoError(a, s.Run(ctx)) })
		loops.Go(func() { assert.NoError(a, q.Run(ctx)) })
		loops.Go(func() { _ = e.Run(ctx, func(ctx context.Context) error { <-ctx.Done(); return nil }) })

		attempts := a.spans("sqllock.task receipt", 3)
		require.Equal(a, sdktrace.Status{Code: codes.Error, Description: "out of paper"}, attempts[0].Status)
		require.Equal(a, sdktrace.Status{Code: codes.Error, Description: "panic: paper jam"}, attempts[1].Status)
		require.Equal(a, codes.Unset, attempts[2].Status.Code)
		for i, want := range []tasks.Outcome{tasks.Failed, tasks.Failed, tasks.Succeeded} {
			require.Contains(a, attempts[i].Attributes, outcome(string(want)))
		}
		for _, attempt := range attempts {
			require.Len(a, attempt.Links, 2)
			require.ElementsMatch(a, origins, []trace.SpanContext{attempt.Links[0].SpanContext, attempt.Links[1].SpanContext})
		}
		job := a.spans("sqllock.job report", 2)[0]
		require.Contains(a, job.Attributes, attribute.Int("sqllock.attempt", 1))
		require.Contains(a, job.Attributes, outcome(string(scheduler.Succeeded)))
		require.True(a, a.hasChild(job))
	})
}

func TestAClientUnderASamplerThatKeepsEverything(t *testing.T) {
	t.Parallel()
	exporter := tracetest.NewInMemoryExporter()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter), sdktrace.WithSampler(sdktrace.AlwaysSample()))
	client, err := sqllock.Open(t.Context(), setUps["otelsql/postgres"].open(t, provider), sqllock.WithTracer(otelsqllock.New(provider)))
	require.NoError(t, err)
	require.Error(t, client.LockTx(t.Context(), "k", func(context.Context, *sql.Tx) error { return fmt.Errorf("wrapped: %w", &url.Error{}) }))
	require.Error(t, client.Lock(t.Context(), "k", func(ctx context.Context) error {
		_, err := client.Locker.TryAcquire(ctx, "")
		return err
	}))
	require.NoError(t, client.Close(t.Context()))

	background, types := map[trace.TraceID]bool{}, []string{}
	for _, span := range exporter.GetSpans() {
		if span.Parent.IsValid() && !span.Parent.IsSampled() {
			background[span.SpanContext.TraceID()] = true
		}
		for _, a := range span.Attributes {
			if a.Key == "error.type" && strings.HasPrefix(span.Name, "sqllock.") {
				types = append(types, a.Value.AsString())
			}
		}
	}
	require.Greater(t, len(background), 5)
	require.Equal(t, []string{"*url.Error", "*errors.errorString"}, types)
}
