package bench

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/tasks"
)

// withSlowFlush returns a database on a Postgres of its own, whose commits take 2 ms more.
func withSlowFlush(b *testing.B) target.Target {
	server := servers.Start(b, pg)
	server.RestartWith("-c", "commit_delay=2000", "-c", "commit_siblings=0", "-c", "max_connections=500")
	return target.On(b, "uniquekey", server)
}

func queueOn(b *testing.B, tg target.Target) (*tasks.Queue, target.Client) {
	c := connect(b, tg)
	q, err := tasks.New(c.Handle, c.Locker(b), tasks.WithLogger(slog.New(slog.DiscardHandler)))
	require.NoError(b, err)
	return q, c
}

func running(b *testing.B, queues ...*tasks.Queue) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var all sync.WaitGroup
	for _, q := range queues {
		all.Go(func() { assert.NoError(b, q.Run(ctx)) })
	}
	return func() { cancel(); all.Wait() }
}

func request(b *testing.B, q *tasks.Queue, n int, key func() string, opts ...tasks.EnqueueOption) {
	for ; n > 0; n -= tasks.MaxBatch {
		reqs := make([]tasks.Request, min(n, tasks.MaxBatch))
		for i := range reqs {
			reqs[i] = tasks.Request{Kind: "job", Key: key()}
		}
		require.NoError(b, q.EnqueueAll(ctx, reqs, opts...))
	}
}

// A countdown is a handler's count of the runs that are left.
type countdown struct {
	left atomic.Int64
	done chan struct{}
}

func newCountdown() *countdown { return &countdown{done: make(chan struct{}, 1)} }

func (c *countdown) handle(context.Context, tasks.Task) error {
	if c.left.Add(-1) == 0 {
		c.done <- struct{}{}
	}
	return nil
}

func (c *countdown) handleTx(ctx context.Context, _ *sql.Tx, task tasks.Task) error {
	return c.handle(ctx, task)
}

// time runs the queues until n tasks have started.
func (c *countdown) time(b *testing.B, n int, queues ...*tasks.Queue) sample {
	c.left.Store(int64(n))
	began, spent := time.Now(), processorTime(b)
	defer running(b, queues...)()
	<-c.done
	took := time.Since(began)
	return sample{rate: float64(n) / took.Seconds(), p50: took, cpu: (processorTime(b) - spent) / time.Duration(n)}
}

func BenchmarkTasksSlowFlush(b *testing.B) {
	tg := withSlowFlush(b)
	queues, clients := make([]*tasks.Queue, 16), make([]target.Client, 16)
	for i := range queues {
		queues[i], clients[i] = queueOn(b, tg)
	}
	clients[0].MustExec(b, "CREATE TABLE outbox (id BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY, name TEXT)")
	names := []string{"a plain INSERT", "EnqueueIn"}
	takeTurns(b, names, func(way int) sample {
		return spin(b, len(queues), roundTime, func(i, _ int) error {
			return inTransaction(clients[i].DB, func(tx *sql.Tx) error {
				if way == 1 {
					return queues[i].EnqueueIn(ctx, tx, tasks.Request{Kind: "job", Key: newKey()})
				}
				_, err := tx.ExecContext(ctx, "INSERT INTO outbox (name) VALUES ($1)", newKey())
				return err
			})
		})
	}).atLeast(0.8, names[1], names[0])
}

// BenchmarkTasksLoads times a load that could slow tasks down, beside the same tasks without it.
func BenchmarkTasksLoads(b *testing.B) {
	pair := func(b *testing.B, kind servers.Kind) (queues [2]*tasks.Queue, loaded target.Client) {
		for i := range queues {
			queues[i], loaded = queueOn(b, on(b, "uniquekey", kind))
		}
		return queues, loaded
	}
	runs, names := newCountdown(), []string{"without", "with"}
	workOff := func(b *testing.B, queues [2]*tasks.Queue, n int, opts ...tasks.EnqueueOption) results {
		return takeTurns(b, names, func(i int) sample {
			request(b, queues[i], n, newKey, opts...)
			return runs.time(b, n, queues[i])
		})
	}
	for _, kind := range []servers.Kind{pg, my} {
		b.Run("IdleKinds/"+string(kind), func(b *testing.B) {
			queues, _ := pair(b, kind)
			for _, q := range queues {
				require.NoError(b, q.HandleTx("job", runs.handleTx))
			}
			for i := range 999 {
				require.NoError(b, queues[1].HandleTx(fmt.Sprint("idle ", i), runs.handleTx))
			}
			atMost("with 999 idle kinds, own CPU", workOff(b, queues, 2000).ratio("with", "without", cpu), 2)
		})
		b.Run("LimitUnderSnapshot/"+string(kind), func(b *testing.B) {
			queues, loaded := pair(b, kind)
			for _, q := range queues {
				require.NoError(b, q.Handle("job", runs.handle, tasks.WithClusterLimit(20)))
			}
			tx, err := loaded.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelRepeatableRead})
			require.NoError(b, err)
			defer func() { require.NoError(b, tx.Rollback()) }()
			require.NoError(b, tx.QueryRowContext(ctx, "SELECT count(*) FROM sqllock_tasks").Scan(new(int)))
			workOff(b, queues, 2000).shares(names)
		})
		b.Run("LongLine/"+string(kind), func(b *testing.B) {
			queues, _ := pair(b, kind)
			for _, q := range queues {
				require.NoError(b, q.Handle("job", runs.handle))
			}
			request(b, queues[1], 100_000, func() string { return "line" }, tasks.Ordered(), tasks.After(time.Hour))
			workOff(b, queues, 3000, tasks.Ordered()).shares(names)
		})
		b.Run("BehindTomorrow/"+string(kind), func(b *testing.B) {
			q, _ := queueOn(b, on(b, "uniquekey", kind))
			require.NoError(b, q.Handle("job", runs.handle))
			request(b, q, 200_000, newKey, tasks.After(24*time.Hour))
			request(b, q, 1, newKey)
			atMost("a due task behind 200,000, seconds", runs.time(b, 1, q).p50.Seconds(), 1)
		})
		b.Run("RetryAll/"+string(kind), func(b *testing.B) {
			const n = 100_000
			q, c := queueOn(b, on(b, "uniquekey", kind))
			require.NoError(b, q.Handle("job", func(ctx context.Context, task tasks.Task) error {
				return errors.Join(runs.handle(ctx, task), tasks.Permanent(errors.New("no")))
			}))
			request(b, q, n, newKey)
			runs.time(b, n, q)
			await.Until(b, "all are dead", func() bool { return c.Int(b, "SELECT count(*) FROM sqllock_tasks WHERE state = 'dead'") == n })
			began := time.Now()
			retried, err := q.RetryAll(ctx, "job")
			require.NoError(b, err)
			require.Equal(b, n, retried)
			fmt.Printf("  RetryAll of %d took %v\n", n, time.Since(began).Round(time.Millisecond))
		})
	}
}
