package queue

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	gormpg "gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/txlock"
)

func TestOnlyCommittedRequestsCountAndEachIsFollowedByARun(t *testing.T) {
	eachOf(t, withSessions, func(t *testing.T, tg target.Target) {
		in, worker := newInstance(t, tg), newInstance(t, tg)
		started := worker.watch("k")
		undone, late := in.begin(sql.LevelDefault), in.begin(sql.LevelDefault)
		in.enqueueIn(undone, "k", "shared")
		in.enqueueIn(undone, "k", "undone")
		in.enqueueIn(late, "k", "shared")
		in.enqueue("k", "shared", "")
		worker.start()
		require.Equal(t, "shared", await.Value(t, started).Key)
		require.NoError(t, undone.Rollback())
		in.awaitEmpty()

		require.NoError(t, late.Commit())
		require.Equal(t, "shared", await.Value(t, started).Key)
		in.awaitEmpty()
		require.Empty(t, started)
	})
}

// A kind that always has newer work must still look back.
func TestALateCommitIsFoundBehindABusyCursor(t *testing.T) {
	eachOf(t, withSessions, func(t *testing.T, tg target.Target) {
		in, found := newInstance(t, tg), make(chan struct{}, 2)
		var runs atomic.Int64
		require.NoError(t, in.Handle("k", func(ctx context.Context, task tasks.Task) error {
			if runs.Add(1); task.Key == "late" {
				found <- struct{}{}
				return nil
			}
			return in.Enqueue(ctx, tasks.Request{Kind: "k"})
		}))
		late := in.begin(sql.LevelDefault)
		in.enqueueIn(late, "k", "late")
		in.enqueueMany("k", 4)
		in.start()
		await.Until(t, "the cursor to move on", func() bool { return runs.Load() > 20 })
		require.NoError(t, late.Commit())
		await.Value(t, found)
	})
}

// One goroutine has all the transactions, so any wait for another would be for ever.
func TestEnqueuingWaitsForNobody(t *testing.T) {
	eachOf(t, withSessions, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		started := in.watch("k")
		in.start()
		for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable} {
			txs, keys := []*sql.Tx{in.begin(level), in.begin(level), in.begin(level)}, []string{"a", "b", "c"}
			for turn := range keys {
				for i, tx := range txs {
					require.NoError(t, in.CancelIn(await.Bounded(t), tx, "k", keys[(i+turn)%3]))
					in.enqueueIn(tx, "k", keys[(i+turn)%3])
				}
				// Nor does an exchange wait for them.
				in.enqueue("k", keys[turn], "")
				require.Equal(t, keys[turn], await.Value(t, started).Key)
			}
			require.NoError(t, errors.Join(txs[0].Rollback(), txs[2].Commit(), txs[1].Commit()), level)
			in.awaitEmpty()
			require.Subset(t, keysOf(started), keys)
		}
	})
}

func TestAnExchangeThatIsCutOffHoldsUpNoEnqueueAndItsKindNotForLong(t *testing.T) {
	eachOf(t, withSessions, func(t *testing.T, tg target.Target) {
		behind, network := tg.Proxied(t)
		c := behind.ForQueries().Connect(t)
		in, worker := newInstance(t, tg), instanceOn(t, c, c.Locker(t, lock.WithTTL(shortTTL)))
		cutOff, started := worker.watch("k"), in.watch("k")
		in.enqueue("k", "a", "")

		// The exchange takes the kind's lock, and then is held up as it writes the task's row.
		blocker := in.begin(sql.LevelReadCommitted)
		_, err := blocker.ExecContext(t.Context(), `INSERT INTO sqllock_tasks (task_key, queue, state, due_time, expire_time, holder, claim, attempt, memo, size)
			SELECT task_key, queue, 'resting', 0, 0, '', 0, 0, '', 0 FROM sqllock_task_requests`)
		require.NoError(t, err)
		worker.start()
		waiters := "SELECT count(*) FROM information_schema.processlist WHERE db = database() AND info LIKE 'INSERT INTO%sqllock_tasks%memo%SELECT%'"
		if slices.Contains(postgres, tg.Kind) {
			waiters = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
		}
		await.Until(t, "the exchange to be under way", func() bool { return in.client.Int(t, waiters) > 0 })
		network.Drop()
		defer network.Heal()

		tx := in.begin(sql.LevelSerializable)
		in.enqueueIn(tx, "k", "a")
		require.NoError(t, tx.Commit())
		require.NoError(t, in.Enqueue(await.Bounded(t), tasks.Request{Kind: "k", Key: "a", Payload: []byte("last")}))
		require.NoError(t, blocker.Rollback())
		in.start()
		require.Equal(t, "last", string(await.Value(t, started).Payload))
		require.Empty(t, cutOff)
	})
}

// The pool has one connection, so a statement outside the transaction would never run.
func TestEnqueueJoinsOurTransactionsAndNeedsNoSecondConnection(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in, errUndo := newInstance(t, tg), errors.New("undo")
		in.client.SetMaxOpenConns(1)
		tx := in.begin(sql.LevelDefault)
		in.enqueueIn(tx, "k", "own")
		require.NoError(t, tx.Commit())
		for key, result := range map[string]error{"txlock": nil, "undone": errUndo} {
			require.ErrorIs(t, txlock.Do(await.Bounded(t), in.client.Handle, "lock", func(ctx context.Context, _ *sql.Tx) error {
				return errors.Join(in.Enqueue(ctx, tasks.Request{Kind: "k", Key: key}), result)
			}), result)
		}

		in.client.SetMaxOpenConns(4)
		guard, err := idempotency.New(in.client.Handle)
		require.NoError(t, err)
		defer guard.Close(context.Background())
		for key, status := range map[string]int{"http": http.StatusCreated, "refused": http.StatusBadRequest} {
			w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(await.Bounded(t), http.MethodPost, "/", nil)
			r.Header.Set("Idempotency-Key", key)
			guard.TxMiddleware(func(*http.Request) string { return "user" })(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				assert.NoError(t, in.Enqueue(r.Context(), tasks.Request{Kind: "k", Key: key}))
				w.WriteHeader(status)
			})).ServeHTTP(w, r)
			require.Equal(t, status, w.Code)
		}

		require.NoError(t, in.HandleTx("parent", func(ctx context.Context, _ *sql.Tx, task tasks.Task) error {
			if err := in.Enqueue(ctx, tasks.Request{Kind: "k", Key: fmt.Sprint("attempt ", task.Attempt)}); err != nil || task.Attempt > 1 {
				return err
			}
			return errUndo
		}, tasks.WithRetries(1, 0)))
		in.enqueue("parent", "", "")
		started := in.watch("k")
		in.start()
		await.Until(t, "the tasks to run", func() bool { return len(started) >= 4 })
		in.awaitEmpty()
		require.ElementsMatch(t, []string{"own", "txlock", "http", "attempt 2"}, keysOf(started))
	})
}

func TestEnqueueInPgxAndGORMTransactions(t *testing.T) {
	eachOf(t, postgres, func(t *testing.T, tg target.Target) {
		in, errUndo := newInstance(t, tg), errors.New("undo")
		conn, err := pgx.Connect(t.Context(), tg.ForQueries().URL())
		require.NoError(t, err)
		defer conn.Close(context.Background())
		orm, err := gorm.Open(gormpg.New(gormpg.Config{Conn: in.client.DB}))
		require.NoError(t, err)
		for suffix, result := range map[string]error{"": nil, " undone": errUndo} {
			require.ErrorIs(t, pgx.BeginFunc(t.Context(), conn, func(tx pgx.Tx) error {
				in.enqueueIn(pgdb.Tx(tx), "k", "pgx"+suffix)
				return result
			}), result)
			require.ErrorIs(t, orm.Transaction(func(g *gorm.DB) error {
				in.enqueueIn(g.Statement.ConnPool.(gorm.Tx), "k", "gorm"+suffix)
				return result
			}), result)
		}
		started := in.watch("k")
		in.start()
		in.awaitEmpty()
		require.ElementsMatch(t, []string{"pgx", "gorm"}, keysOf(started))
	})
}
