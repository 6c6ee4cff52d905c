package queue

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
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

func TestRequestsMergeBeforeARunAndDuringIt(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in, started, finish := newInstance(t, tg), make(chan tasks.Task, 10), make(chan struct{})
		require.NoError(t, in.Handle("index", func(_ context.Context, task tasks.Task) error {
			started <- task
			select {
			case <-finish:
			case <-t.Context().Done():
			}
			return nil
		}))
		var many []tasks.Request
		for i := range 700 {
			many = append(many, tasks.Request{Kind: "index", Key: "k\x00\xff", Payload: fmt.Append(nil, i)})
		}
		require.NoError(t, in.EnqueueAll(t.Context(), many))
		require.Equal(t, 1, in.counts()[0].Waiting)
		in.start()
		require.Equal(t, tasks.Task{Kind: "index", Key: "k\x00\xff", Payload: []byte("699"), Attempt: 1}, await.Value(t, started))

		for _, payload := range []string{"a", "b", ""} {
			in.enqueue("index", "k\x00\xff", payload)
		}
		close(finish)
		require.Equal(t, tasks.Task{Kind: "index", Key: "k\x00\xff", Attempt: 1}, await.Value(t, started))
		in.awaitEmpty()
		require.Empty(t, started)
	})
}

func TestADeadTaskKeepsItsErrorAndPayloadForRetry(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		events := make(chan tasks.Event, 10)
		in := newInstance(t, tg, tasks.WithHook(func(e tasks.Event) { events <- e }))
		in.client.MustExec(t, "CREATE TABLE receipts (payload VARCHAR(32))")
		calls := 0
		require.NoError(t, in.HandleTx("receipt", func(ctx context.Context, tx *sql.Tx, task tasks.Task) error {
			_, err := tx.ExecContext(ctx, in.client.SQL("INSERT INTO receipts VALUES (?)"), string(task.Payload))
			if calls++; calls <= 2 {
				return errors.Join(err, errors.New("out of paper"))
			}
			return err
		}, tasks.WithRetries(1, 20*time.Millisecond)))
		in.start()
		in.enqueue("receipt", "", "order 17")
		require.False(t, await.Value(t, events).Dead)
		require.True(t, await.Value(t, events).Dead)

		require.Equal(t, []tasks.Count{{Kind: "receipt", Dead: 1}}, in.counts())
		list, err := in.List(t.Context(), tasks.Query{State: tasks.Dead})
		require.NoError(t, err)
		require.Len(t, list, 1)
		require.Equal(t, "out of paper", list[0].Error)
		require.Equal(t, 2, list[0].Attempts)

		require.NoError(t, in.Retry(t.Context(), "receipt", list[0].Key))
		require.Equal(t, tasks.Succeeded, await.Value(t, events).Outcome)
		in.awaitEmpty()
		require.ErrorIs(t, in.Retry(t.Context(), "receipt", list[0].Key), tasks.ErrNotDead)
		require.EqualValues(t, 1, in.client.Int(t, "SELECT count(*) FROM receipts WHERE payload = 'order 17'"))
	})
}

func TestARetryAndANewRequestMergeAndADeadKeyIsRevived(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		hooked, events := hook()
		in, g := newInstance(t, tg, hooked), newGate(t)
		failing := func(ctx context.Context, task tasks.Task) error {
			if err := g.pass(ctx, task); string(task.Payload) != "bad" {
				return err
			}
			return errors.New("bad payload")
		}
		require.NoError(t, in.Handle("retried", failing, tasks.WithRetries(1, time.Hour)))
		require.NoError(t, in.Handle("mortal", failing, tasks.WithRetries(0, 0)))
		in.start()

		in.enqueue("retried", "k", "bad")
		await.Value(t, g.started)
		in.enqueue("retried", "k", "good")
		in.awaitMerged()
		close(g.release)
		require.Equal(t, tasks.Task{Kind: "retried", Key: "k", Payload: []byte("good"), Attempt: 1}, await.Value(t, g.started))
		require.Equal(t, tasks.Failed, await.Value(t, events).Outcome)
		require.Equal(t, tasks.Succeeded, await.Value(t, events).Outcome)

		for _, kind := range []string{"retried", "mortal"} {
			in.enqueue(kind, "k", "bad")
			require.Equal(t, kind == "mortal", await.Value(t, events).Dead)
			in.enqueue(kind, "k", "good")
			require.Equal(t, tasks.Succeeded, await.Value(t, events).Outcome)
		}
		in.awaitEmpty()
		require.Len(t, g.started, 4)
	})
}

// The payload stays in the dead task's row, so a Retry that wrote the row anew would run without it.
func TestRetryOfATaskThatIsBeingReapedFindsItGone(t *testing.T) {
	eachOf(t, withSessions, func(t *testing.T, tg target.Target) {
		hooked, events := hook()
		in := newInstance(t, tg, hooked)
		require.NoError(t, in.Handle("k", func(context.Context, tasks.Task) error { return errors.New("fails") }, tasks.WithRetries(0, 0)))
		stop := in.start()
		in.enqueue("k", "a", "payload")
		require.True(t, await.Value(t, events).Dead)
		stop()

		reaper := in.begin(sql.LevelReadCommitted)
		_, err := reaper.ExecContext(t.Context(), "DELETE FROM sqllock_tasks WHERE state = 'dead'")
		require.NoError(t, err)
		retried := make(chan error, 1)
		go func() { retried <- in.Retry(t.Context(), "k", "a") }()
		waiters := `SELECT count(*) FROM information_schema.processlist WHERE db = database() AND id <> connection_id()
			AND (info LIKE '%sqllock_tasks%FOR UPDATE%' OR info LIKE 'INSERT INTO%sqllock_tasks%memo%SELECT%')`
		if tg.Kind.IsPostgres() {
			waiters = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
		}
		await.Until(t, "Retry to wait for the row", func() bool { return in.client.Int(t, waiters) > 0 })
		require.NoError(t, reaper.Commit())
		require.ErrorIs(t, await.Value(t, retried), tasks.ErrNotDead)
		require.Empty(t, in.counts())
	})
}

func TestOptionsHoldAKeyBack(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		started := in.watch("k")
		in.start()
		for range 2 {
			in.enqueue("k", "once", "", tasks.Once(time.Hour))
			in.enqueue("k", "throttled", "", tasks.Throttle(time.Hour))
			in.enqueue("k", "debounced", "", tasks.Debounce(2*time.Hour, 3*time.Hour))
			in.enqueue("k", "at", "", tasks.At(time.Now().Add(3*time.Hour)))
			in.enqueue("k", "cancelled", "", tasks.After(time.Hour))
			in.awaitMerged()
			await.Until(t, "the runs to end", func() bool { c := in.counts()[0]; return c.Running+c.Waiting == 0 })
		}
		require.NoError(t, in.Cancel(t.Context(), "k", "cancelled"))
		require.ElementsMatch(t, []string{"once", "throttled"}, keysOf(started))
		list, err := in.List(t.Context(), tasks.Query{State: tasks.Delayed})
		require.NoError(t, err)
		require.Len(t, list, 3)
		for i, key := range []string{"throttled", "debounced", "at"} {
			require.Equal(t, key, list[i].Key)
			require.WithinDuration(t, time.Now().Add(time.Duration(i+1)*time.Hour), list[i].Time, time.Minute)
		}
	})
}

// Instances race for a few keys. The last run of each must see the last write.
func TestNoRequestIsLostAndNoKeyRunsTwiceAtOnce(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		const keys, writes = 4, 25
		var running, seen [keys]atomic.Int64
		var in *instance
		for range 3 {
			in = newInstance(t, tg)
			c := in.client
			require.NoError(t, in.Handle("count", func(ctx context.Context, task tasks.Task) error {
				i, n := task.Key[0]-'0', int64(0)
				assert.EqualValues(t, 1, running[i].Add(1))
				defer running[i].Add(-1)
				err := c.QueryRowContext(ctx, c.SQL("SELECT count(*) FROM effects WHERE name = ?"), task.Key).Scan(&n)
				seen[i].Store(n)
				return err
			}))
			in.start()
		}
		in.client.MustExec(t, createEffects)
		var writers []<-chan error
		for _, req := range numbered("count", keys) {
			writers = append(writers, await.Go(func() (err error) {
				for n := 0; n < writes && err == nil; n++ {
					var tx *sql.Tx
					if tx, err = in.client.BeginTx(t.Context(), nil); err == nil {
						err = errors.Join(in.EnqueueIn(t.Context(), tx, req), writeEffect(t.Context(), in.client.Database, tx, req.Key), tx.Commit())
					}
				}
				return err
			}))
		}
		for _, done := range writers {
			require.NoError(t, await.Value(t, done))
		}
		in.awaitEmpty()
		for i := range seen {
			require.EqualValues(t, writes, seen[i].Load())
		}
	})
}

// The slow link lets an exchange move the requests between any two statements of a list.
func TestListMissesNoRequestThatIsBeingMerged(t *testing.T) {
	eachOf(t, []servers.Kind{servers.Postgres}, func(t *testing.T, tg target.Target) {
		behind, network := tg.Proxied(t)
		in, lister := newInstance(t, tg), newInstance(t, behind)
		network.Delay(20 * time.Millisecond)
		in.watch("k")
		for step := range 5 { // the first prepares the statements
			in.enqueue("k", fmt.Sprint(step), "", tasks.After(time.Hour))
			var list []tasks.Info
			before := network.RoundTrips()
			listed := await.Go(func() (err error) {
				list, err = lister.List(t.Context(), tasks.Query{Kind: "k", State: tasks.Delayed})
				return err
			})
			await.Until(t, "the list to get that far", func() bool { return network.RoundTrips() >= before+step || len(listed) > 0 })
			stop := in.start()
			in.awaitMerged()
			stop()
			require.NoError(t, await.Value(t, listed))
			require.Len(t, list, step+1)
		}
	})
}
