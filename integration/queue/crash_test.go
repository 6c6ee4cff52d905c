package queue

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/strategies/uniquekey"
	"github.com/sqllock/sqllock/tasks"
)

func init() { proc.Register("worker", work) }

const updateStock = "UPDATE sqllock_counters SET value = value + 1 WHERE name = 'stock'"

// work runs tasks that never end unless told to. The key "poison" kills it.
func work(args []string) error {
	db, err := dburl.Open(args[0])
	if err != nil {
		return err
	}
	locker, err := lock.New(uniquekey.New(db.Handle), lock.WithTTL(shortTTL))
	if err != nil {
		return err
	}
	q, err := tasks.New(db.Handle, locker, tasks.WithHook(func(e tasks.Event) { fmt.Println("ended", e.Key, e.Outcome) }))
	if err != nil {
		return err
	}
	told := make(chan struct{})
	go func() { _, _ = fmt.Scanln(); close(told) }()
	return errors.Join(
		q.Handle("plain", func(ctx context.Context, task tasks.Task) error {
			fmt.Println("started", task.Key)
			<-ctx.Done()
			fmt.Println("cancelled", errors.Is(context.Cause(ctx), lock.ErrLost))
			return ctx.Err()
		}),
		q.HandleTx("tx", func(ctx context.Context, tx *sql.Tx, task tasks.Task) error {
			err := writeEffect(ctx, db, tx, task.Key)
			fmt.Println("started", task.Key)
			<-told
			fmt.Println("returning", task.Key)
			return err
		}),
		q.HandleTx("stock", func(ctx context.Context, tx *sql.Tx, _ tasks.Task) error {
			_, err := tx.ExecContext(ctx, updateStock)
			fmt.Println("started")
			<-told
			return err
		}),
		q.Handle("risky", func(_ context.Context, task tasks.Task) error {
			if task.Key == "poison" {
				return syscall.Kill(os.Getpid(), syscall.SIGKILL)
			} else if task.Attempt < 3 { // so it is running whenever the poison strikes
				select {}
			}
			fmt.Println("survived", task.Key)
			return nil
		}),
		q.Run(context.Background()))
}

// Every connection of the survivor's waits for a row that the frozen process has locked.
func TestATakeoverNeedsNoConnectionOfThePool(t *testing.T) {
	eachOf(t, []servers.Kind{servers.Postgres, servers.MySQL}, func(t *testing.T, tg target.Target) {
		const size = 10
		in, ctx := newInstance(t, tg), await.Bounded(t)
		in.client.SetMaxOpenConns(size)
		in.client.MustExec(t, createEffects)
		in.client.MustExec(t, "INSERT INTO sqllock_counters VALUES ('stock', 0)")
		in.enqueue("stock", "k", "")
		first := proc.Start(t, "worker", tg.URL())
		first.Expect("started", await.Patience)
		first.Stop()

		var updates []<-chan error
		for range size + 2 {
			updates = append(updates, await.Go(func() error {
				_, err := in.client.ExecContext(ctx, updateStock)
				return err
			}))
		}
		await.Until(t, "the pool is full", func() bool { return in.client.Stats().InUse == size })
		started := in.watch("stock")
		in.start()
		require.Equal(t, 2, await.Value(t, started).Attempt)
		for _, update := range updates {
			require.NoError(t, await.Value(t, update))
		}
		require.EqualValues(t, len(updates), in.client.Int(t, "SELECT value FROM sqllock_counters WHERE name = 'stock'"))
	})
}

func TestTasksOfAKilledOrFrozenProcessAreTakenOver(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*proc.Process){"killed": (*proc.Process).Kill, "frozen": (*proc.Process).Stop} {
		t.Run(name, func(t *testing.T) {
			target.EachDatabase(t, func(t *testing.T, tg target.Target) {
				transactions := 8
				if tg.Kind == target.SQLite { // where an open transaction shuts out everyone, and cannot be ended
					transactions = 0
				}
				in := newInstance(t, tg)
				in.client.MustExec(t, createEffects)
				in.enqueue("plain", "k", "payload")
				in.enqueueMany("tx", transactions)
				first := proc.Start(t, "worker", tg.ForQueries().URL())
				for range transactions + 1 {
					first.Expect("started", await.Patience)
				}
				if tg.Kind == target.SQLite { // so the process must not freeze in the middle of a renewal
					writer := in.begin(sql.LevelDefault)
					fault(first)
					require.NoError(t, writer.Rollback())
				} else {
					fault(first)
				}
				struck := time.Now()

				started := in.watch("plain", tasks.WithRetries(0, 0))
				require.NoError(t, in.HandleTx("tx", func(ctx context.Context, tx *sql.Tx, task tasks.Task) error {
					return writeEffect(ctx, in.client.Database, tx, task.Key)
				}, tasks.WithRetries(0, 0)))
				in.start()
				require.Equal(t, tasks.Task{Kind: "plain", Key: "k", Payload: []byte("payload"), Attempt: 2}, await.Value(t, started))
				t.Log("taken over after", time.Since(struck))
				require.Less(t, time.Since(struck), 3*shortTTL)
				in.awaitEmpty()
				in.requireEffects(transactions)

				if name == "frozen" {
					first.Send("")
					first.Continue()
					await.Until(t, "the handlers to return", func() bool {
						lines := strings.Join(first.Lines(), "\n")
						return strings.Count(lines, "returning") == transactions && strings.Contains(lines, "cancelled true")
					})
					// It goes on under a new lease.
					in.enqueue("risky", "poison", "")
					await.Value(t, first.Done())
					in.requireEffects(transactions)
				}
			})
		})
	}
}

// An ordinary user cannot end a superuser's session.
func TestATransactionThatCannotBeEndedHoldsUpOnlyItsOwnTask(t *testing.T) {
	eachOf(t, []servers.Kind{servers.Postgres}, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		in.client.MustExec(t, createEffects)
		in.enqueue("plain", "k", "")
		in.enqueue("tx", "k", "")
		first := proc.Start(t, "worker", tg.Server.Admin().URL())
		first.Expect("started", await.Patience)
		first.Expect("started", await.Patience)
		first.Stop()

		plain := in.watch("plain")
		require.NoError(t, in.HandleTx("tx", func(ctx context.Context, tx *sql.Tx, task tasks.Task) error {
			return writeEffect(ctx, in.client.Database, tx, task.Key)
		}))
		in.start()
		await.Value(t, plain)
		running, err := in.List(t.Context(), tasks.Query{Kind: "tx", State: tasks.Running})
		require.NoError(t, err)
		require.Len(t, running, 1)
		require.Equal(t, 1, running[0].Attempts)
		first.Kill()
		in.awaitEmpty()
		in.requireEffects(1)
	})
}

func TestATaskThatKillsEveryInstanceIsGivenUpAlone(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		require.NoError(t, in.EnqueueAll(t.Context(), append(numbered("risky", 3), tasks.Request{Kind: "risky", Key: "poison"})))
		for range 3 {
			await.Value(t, proc.Start(t, "worker", tg.ForQueries().URL()).Done())
			in.client.MustExec(t, "UPDATE sqllock_locks SET expire_time = 0") // spares the wait for the TTL
		}
		proc.Start(t, "worker", tg.ForQueries().URL())
		await.Until(t, "the others to succeed", func() bool { return slices.Equal(in.counts(), []tasks.Count{{Kind: "risky", Dead: 1}}) })
		dead, err := in.List(t.Context(), tasks.Query{State: tasks.Dead})
		require.NoError(t, err)
		require.Equal(t, "poison", dead[0].Key)
		require.Equal(t, 3, dead[0].Attempts)
		require.Contains(t, dead[0].Error, "died")
	})
}

// The TTL is longer than the test waits, so a takeover cannot stand in for giving the claim back.
func TestLostRepliesToAClaimAndToACommit(t *testing.T) {
	eachOf(t, withSessions, func(t *testing.T, tg target.Target) {
		behind, network := tg.Proxied(t)
		hooked, events := hook()
		in, worker := newInstance(t, tg), newInstance(t, behind, hooked)
		in.client.MustExec(t, createEffects)
		commit := []byte("COMMIT")
		if slices.Contains(postgres, tg.Kind) {
			commit = []byte("commit") // as pgx spells it
		}
		attempts, lostCommit := make(chan int, 10), make(chan (<-chan struct{}), 10)
		require.NoError(t, worker.HandleTx("k", func(ctx context.Context, tx *sql.Tx, task tasks.Task) error {
			attempts <- task.Attempt
			err := writeEffect(ctx, in.client.Database, tx, task.Key)
			lostCommit <- network.LoseReply(commit)
			return err
		}))
		// The reaper has its turn first, so that the next commit is the claim's.
		_, err := reaper.Once(t.Context(), in.client.Handle)
		require.NoError(t, err)
		in.enqueue("k", "a", "")
		lostClaim := network.LoseReply([]byte("COMMIT"))
		stop := worker.start()
		await.Value(t, lostClaim)
		require.Equal(t, 1, await.Value(t, attempts))
		await.Value(t, await.Value(t, lostCommit))
		in.awaitEmpty()
		stop()
		require.Empty(t, attempts)
		in.requireEffects(1)
		require.Len(t, events, 1)
		require.Equal(t, tasks.Succeeded, (<-events).Outcome)
	})
}

func TestAnEnqueueWhoseReplyIsLostIsNotRepeated(t *testing.T) {
	eachOf(t, withSessions, func(t *testing.T, tg target.Target) {
		behind, network := tg.Proxied(t)
		in := newInstance(t, behind)
		if tg.Kind == servers.PgBouncer { // where parameters are sent as text
			network.LoseReply(fmt.Appendf(nil, "%x", "the payload"))
		} else {
			network.LoseReply([]byte("the payload"))
		}
		require.ErrorIs(t, in.Enqueue(t.Context(), tasks.Request{Kind: "k", Payload: []byte("the payload")}), lock.ErrUnavailable)
		require.EqualValues(t, 1, in.client.Int(t, "SELECT count(*) FROM sqllock_task_requests"))
	})
}
