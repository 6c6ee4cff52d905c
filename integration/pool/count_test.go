package pool

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/txlock"
)

// query makes one through the pool, as an application does beside its transaction.
func (a *app) query(ctx context.Context) error {
	tx, err := a.begin(ctx)
	if err != nil {
		return err
	}
	return tx.commit()
}

func doTx(ctx context.Context, g *idempotency.Guard, fn func(context.Context, *sql.Tx) error) error {
	_, err := g.DoTx(ctx, idempotency.Request{Key: rand.Text()}, func(ctx context.Context, tx *sql.Tx) ([]byte, error) { return nil, fn(ctx, tx) })
	return err
}

// The waiters hold connections, and the row that they queue for hides them from the locker.
func TestTransactionsThatWaitForAHolderLeaveItAConnection(t *testing.T) {
	for name, opts := range map[string][]lock.Option{"plain": nil, "fair": {lock.Fair()}} {
		t.Run(name, func(t *testing.T) {
			each(t, []string{"uniquekey", "advisory"}, []flavour{onPgxpool, onMySQL}, 10, func(t *testing.T, a *app) {
				ctx, l, guard := await.Bounded(t), a.locker(t), a.idempotency(t)
				require.NoError(t, txlock.Do(ctx, a.handle, "set-up", func(ctx context.Context, tx *sql.Tx) error {
					_, err := tx.ExecContext(ctx, "INSERT INTO sqllock_counters VALUES ('orders', 0)")
					return err
				}))
				lease := acquire(t, l, "wallet")
				var begun atomic.Int32
				served := await.All(12, func(int) error {
					return doTx(ctx, guard, func(ctx context.Context, tx *sql.Tx) error {
						begun.Add(1)
						if _, err := tx.ExecContext(ctx, "UPDATE sqllock_counters SET value = value + 1 WHERE name = 'orders'"); err != nil {
							return err
						}
						return l.Do(ctx, "wallet", target.Nothing, opts...)
					})
				})

				await.Until(t, "the waiters have all that they may take", func() bool { return begun.Load() >= 8 })

				require.NoError(t, a.query(ctx))
				require.NoError(t, fence.Do(lease.Context(), a.handle, func(context.Context, *sql.Tx) error { return nil }))
				require.NoError(t, lease.Release(ctx))
				require.NoError(t, served())
				require.EqualValues(t, 12, a.other.Int(t, "SELECT value FROM sqllock_counters WHERE name = 'orders'"))
			})
		})
	}
}

func TestTwoInstancesFullOfWaitersForEachOthersKey(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		ctx := await.Bounded(t)
		var begun atomic.Int32
		var holders, waiters []func() error
		for i := range 2 {
			c := tg.Connect(t)
			c.SetMaxOpenConns(4)
			l := c.Locker(t)
			guard, err := idempotency.New(c.Handle)
			require.NoError(t, err)
			defer guard.Close(ctx)
			lease := acquire(t, l, fmt.Sprint(i))
			holders = append(holders, func() error { return errors.Join(c.PingContext(ctx), lease.Release(ctx)) })
			waiters = append(waiters, func() error {
				return doTx(ctx, guard, func(ctx context.Context, _ *sql.Tx) error {
					begun.Add(1)
					return l.Do(ctx, fmt.Sprint(1-i), target.Nothing)
				})
			})
		}
		served := await.All(12, func(i int) error { return waiters[i%2]() })
		await.Until(t, "the waiters have all that they may take", func() bool { return begun.Load() >= 6 })
		require.NoError(t, await.All(2, func(i int) error { return holders[i]() })())
		require.NoError(t, served())
	})
}

func TestHandlersThatAlsoQueryThePool(t *testing.T) {
	each(t, uniquekey, flavours, 4, func(t *testing.T, a *app) {
		ctx := await.Bounded(t)
		handler := a.idempotency(t).TxMiddleware(func(*http.Request) string { return "user" })(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(100 * time.Millisecond) // so that all that can begin have begun
			if a.query(r.Context()) == nil {
				w.WriteHeader(http.StatusCreated)
			}
		}))
		require.NoError(t, await.All(12, func(i int) error {
			w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, "/", nil)
			r.Header.Set("Idempotency-Key", fmt.Sprint(i))
			handler.ServeHTTP(w, r)
			if w.Code != http.StatusCreated {
				return fmt.Errorf("status %d: %s", w.Code, w.Body)
			}
			return nil
		})())
	})
}

// work runs n jobs and n tasks with fn in their transactions, and counts those that succeed.
func (a *app) work(t *testing.T, n int, fn func(context.Context) error) (succeeded *atomic.Int32) {
	succeeded = new(atomic.Int32)
	count := func(ok bool) {
		if ok {
			succeeded.Add(1)
		}
	}
	l := a.locker(t)
	s, err := scheduler.New(a.handle, l, scheduler.WithGrace(0), scheduler.WithHook(func(r scheduler.Record) { count(r.Outcome == scheduler.Succeeded) }))
	require.NoError(t, err)
	q, err := tasks.New(a.handle, l, tasks.WithGrace(0), tasks.WithHook(func(e tasks.Event) { count(e.Outcome == tasks.Succeeded) }))
	require.NoError(t, err)
	require.NoError(t, q.HandleTx("report", func(ctx context.Context, _ *sql.Tx, _ tasks.Task) error { return fn(ctx) }))
	for i := range n {
		require.NoError(t, s.AddTx(fmt.Sprint(i), "0 0 29 2 *", func(ctx context.Context, _ *sql.Tx, _ scheduler.Run) error { return fn(ctx) }))
		require.NoError(t, s.RunNow(t.Context(), fmt.Sprint(i)))
		require.NoError(t, q.Enqueue(t.Context(), tasks.Request{Kind: "report"}))
	}
	stopped := await.All(2, func(i int) error { return []func(context.Context) error{s.Run, q.Run}[i](t.Context()) })
	t.Cleanup(func() { assert.NoError(t, stopped()) })
	return succeeded
}

func TestJobsAndTasksThatAlsoQueryThePool(t *testing.T) {
	each(t, uniquekey, []flavour{onPgxpool, onMySQL}, 4, func(t *testing.T, a *app) {
		succeeded := a.work(t, 6, func(ctx context.Context) error {
			time.Sleep(200 * time.Millisecond) // so that all that can begin have begun
			return a.query(ctx)
		})
		await.Until(t, "all have succeeded", func() bool { return succeeded.Load() == 12 })
	})
}

func TestABacklogOfSlowWorkKeepsNoRequestWaiting(t *testing.T) {
	each(t, uniquekey, []flavour{onPgxpool, onMySQL}, 10, func(t *testing.T, a *app) {
		var running atomic.Int32
		finish := make(chan struct{})
		succeeded := a.work(t, 10, func(ctx context.Context) error {
			running.Add(1)
			select {
			case <-finish:
			case <-ctx.Done():
			}
			return nil
		})
		await.Until(t, "the work has begun", func() bool { return running.Load() >= 6 })
		ctx, guard := await.Bounded(t), a.idempotency(t)
		for range 10 {
			require.NoError(t, doTx(ctx, guard, func(ctx context.Context, _ *sql.Tx) error { return a.query(ctx) }))
		}
		require.EqualValues(t, 6, running.Load(), "three quarters of nine")
		close(finish)
		await.Until(t, "all have succeeded", func() bool { return succeeded.Load() == 20 })
	})
}

func TestWorkThatWaitsForAKeyLeavesItsPlaceToOtherWork(t *testing.T) {
	each(t, uniquekey, []flavour{onPgxpool}, 4, func(t *testing.T, a *app) {
		l := a.locker(t)
		holder := acquire(t, l, "key")
		var begun atomic.Int32
		succeeded := a.work(t, 2, func(ctx context.Context) error {
			if begun.Add(1) > 2 { // the first two had both places
				return nil
			}
			return l.Do(ctx, "key", target.Nothing)
		})
		await.Until(t, "the others have succeeded", func() bool { return succeeded.Load() == 2 })
		require.NoError(t, holder.Release(t.Context()))
		await.Until(t, "all have succeeded", func() bool { return succeeded.Load() == 4 })
	})
}

// The second run gets the key first, and every place belongs to a run that waits for it.
func TestASecondRunGivesItsKeyToRunsThatCannotStartAgain(t *testing.T) {
	each(t, uniquekey, []flavour{onPgxpool}, 4, func(t *testing.T, a *app) {
		ctx, l, guard := await.Bounded(t), a.locker(t), a.idempotency(t)
		holder := acquire(t, l, "hot")
		var runs, waiting, inside, most atomic.Int32
		restarted := await.Go(func() error {
			return doTx(ctx, guard, func(ctx context.Context, _ *sql.Tx) error {
				most.Store(inside.Load())
				defer runs.Add(1)
				return l.Do(ctx, "hot", target.Nothing)
			})
		})
		await.Until(t, "it has given up", func() bool { return runs.Load() > 0 })
		patient := await.All(a.size-1, func(int) error {
			return doTx(ctx, guard, func(ctx context.Context, _ *sql.Tx) error {
				waiting.Add(1)
				inside.Add(1)
				defer inside.Add(-1)
				return l.Do(ctx, "hot", target.Nothing, lock.WithWait(time.Minute))
			})
		})

		await.Until(t, "they have every place", func() bool { return int(waiting.Load()) == a.size-1 })
		require.NoError(t, errors.Join(holder.Release(ctx), await.Value(t, restarted), patient()))
		require.Less(t, int(most.Load()), a.size-1, "it was let in only because the count had stalled")
	})
}

func TestHoldersOfLeasesThatAlsoUseASecondConnection(t *testing.T) {
	each(t, []string{"uniquekey", "advisory"}, []flavour{onPgxpool, onMySQL}, 4, func(t *testing.T, a *app) {
		ctx, l, guard := await.Bounded(t), a.locker(t), a.idempotency(t)
		require.NoError(t, await.All(8, func(i int) error {
			return doTx(ctx, guard, func(ctx context.Context, _ *sql.Tx) error {
				return l.Do(ctx, fmt.Sprint(i), func(ctx context.Context) error {
					time.Sleep(50 * time.Millisecond)
					return errors.Join(a.query(ctx), errorOf(guard.Do(ctx, request(rand.Text()), noResult)))
				})
			})
		})())
	})
}

// The count cannot see that the outer transactions wait for the inner ones.
func TestATxlockInsideAnotherWithAnOutsideContext(t *testing.T) {
	for _, size := range []int{2, 3} {
		t.Run(fmt.Sprint("a pool of ", size), func(t *testing.T) {
			each(t, uniquekey, []flavour{onPgx}, size, func(t *testing.T, a *app) {
				outside := await.Bounded(t)
				var begun atomic.Int32
				require.NoError(t, await.All(size-1, func(i int) error {
					return txlock.Do(outside, a.handle, fmt.Sprint(i), func(context.Context, *sql.Tx) error {
						for begun.Add(1); int(begun.Load()) < size-1 && outside.Err() == nil; {
							time.Sleep(time.Millisecond)
						}
						return txlock.Do(outside, a.handle, "inner", func(context.Context, *sql.Tx) error { return nil })
					})
				})())
			})
		})
	}
}

func TestRequestsThatFillAPoolerAndThenTakeALease(t *testing.T) {
	t.Parallel()
	pooled, _ := behindPooler(t, "uniquekey")
	ctx, c := await.Bounded(t), pooled.Connect(t)
	l := c.Locker(t)
	guard, err := idempotency.New(c.Handle)
	require.NoError(t, err)
	defer guard.Close(ctx)
	require.NoError(t, await.All(serverConnections*5/4, func(int) (err error) {
		for range 2 {
			key := rand.Text()
			err = errors.Join(err, doTx(ctx, guard, func(ctx context.Context, _ *sql.Tx) error {
				time.Sleep(500 * time.Millisecond)
				return l.Do(ctx, key, target.Nothing)
			}))
		}
		return err
	})())
}
