package transactions

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/txlock"
)

// A locking runs fn under a key, inside a transaction of ours.
type locking func(ctx context.Context, a app, key string, fn func(context.Context) error) error

func byLease(ctx context.Context, a app, key string, fn func(context.Context) error) error {
	return a.locker.Do(ctx, key, fn)
}

func byTxlock(ctx context.Context, a app, key string, fn func(context.Context) error) error {
	return txlock.Do(ctx, a.Handle, key, func(ctx context.Context, _ *sql.Tx) error { return fn(ctx) })
}

func eachLocking(t *testing.T, a app, fn func(*testing.T, locking)) {
	for name, take := range map[string]locking{"lease": byLease, "txlock": byTxlock} {
		t.Run(name, func(t *testing.T) {
			a.MustExec(t, "UPDATE wallet SET debits = 0")
			fn(t, take)
		})
	}
}

// eachApart is target.Each for a test with a load of its own, which runs beside no other test.
func eachApart(t *testing.T, pairs []target.Pair, fn func(*testing.T, target.Target)) {
	for _, pair := range pairs {
		t.Run(pair.String(), func(t *testing.T) {
			t.Parallel()
			fn(t, target.New(t, pair))
		})
	}
}

// manyTimes makes n calls, so many at a time. It skips those that are left once ctx has ended.
func manyTimes(ctx context.Context, n, atOnce int, call func(i int) error) error {
	var next atomic.Int64
	return errors.Join(await.Together(atOnce, func(int) (err error) {
		for i := int(next.Add(1)); i <= n && ctx.Err() == nil; i = int(next.Add(1)) {
			err = errors.Join(err, call(i))
		}
		return err
	})()...)
}

// runTasks runs n tasks of HandleTx, and requires that each succeeds at its first attempt.
func (a app) runTasks(t *testing.T, n int, fn func(context.Context, *sql.Tx, tasks.Task) error) {
	ended := make(chan tasks.Event, 10*n)
	q, err := tasks.New(a.Handle, a.locker, tasks.WithLogger(target.Logger(t)), tasks.WithGrace(0), tasks.WithHook(func(e tasks.Event) { ended <- e }))
	require.NoError(t, err)
	require.NoError(t, q.HandleTx("transfer", fn))
	for i := range n {
		require.NoError(t, q.Enqueue(t.Context(), tasks.Request{Kind: "transfer", Payload: []byte{byte(i)}}))
	}
	ctx, stop := context.WithCancel(t.Context())
	stopped := await.Go(func() error { return q.Run(ctx) })
	defer func() { stop(); assert.NoError(t, await.Value(t, stopped)) }()
	for range n {
		e := await.Value(t, ended)
		require.Equal(t, tasks.Succeeded, e.Outcome, e.Err)
	}
}

func TestTransfersInOppositeOrdersAllCommit(t *testing.T) {
	pairs := append(target.Databases(servers.Postgres, servers.MySQL, target.SQLite),
		target.Pair{Strategy: "forupdate", Kind: servers.MariaDB}, target.Pair{Strategy: "advisory", Kind: servers.Postgres})
	eachApart(t, pairs, func(t *testing.T, tg target.Target) {
		const transfers = 40
		a := withTables(t, tg)
		eachLocking(t, a, func(t *testing.T, take locking) {
			a.runTasks(t, transfers, func(ctx context.Context, tx *sql.Tx, task tasks.Task) error {
				keys, first := []string{"a", "b"}, task.Payload[0]%2
				return take(ctx, a, keys[first], func(ctx context.Context) error {
					time.Sleep(5 * time.Millisecond) // so that another takes the second key meanwhile
					return take(ctx, a, keys[1-first], func(ctx context.Context) error { return debit(ctx, tx) })
				})
			})
			a.requireDebits(t, transfers)
		})
	})
}

func TestATxlockAndALeaseNestedBothWays(t *testing.T) {
	target.Each(t, target.Pairs(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		ctx, bothHaveAKey := await.Bounded(t), newMeeting(2)
		require.NoError(t, errors.Join(await.Together(2, func(i int) error {
			if i == 0 {
				return txlock.Do(ctx, a.Handle, "a", func(ctx context.Context, tx *sql.Tx) error {
					bothHaveAKey.join(ctx)
					return a.locker.Do(ctx, "b", func(ctx context.Context) error { return debit(ctx, tx) })
				})
			}
			return a.locker.Do(ctx, "b", func(ctx context.Context) error {
				bothHaveAKey.join(ctx)
				return txlock.Do(ctx, a.Handle, "a", debit)
			})
		})()...))
		a.requireDebits(t, 2)
	})
}

// The application's own transaction cannot start again, so ours must.
func TestOurTransactionGivesWayToOneOfTheApplications(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		ctx, own, ours := await.Bounded(t), a.locked(t, "row"), doTx.on(t, a)
		done := await.Go(func() error {
			return ours(ctx, func(ctx context.Context, _ *sql.Tx) error {
				return a.locker.Do(ctx, "lease", func(ctx context.Context) error { return txlock.Do(ctx, a.Handle, "row", debit) })
			})
		})
		a.awaitBlocked(t)
		for range 2 { // behind the first run, and then behind a later one
			require.NoError(t, a.locker.Do(ctx, "lease", target.Nothing))
			a.awaitBlocked(t)
		}
		require.NoError(t, own.Commit())
		require.NoError(t, await.Value(t, done))
		a.requireDebits(t, 1)
	})
}

// A second run that took its keys in sorted order would deadlock with the others.
func TestAProgramThatAlwaysNestsInOneOrder(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		const calls = 16
		a := withTables(t, tg)
		ctx, inTx := await.Bounded(t), doTx.on(t, a)
		both := func(ctx context.Context, fn func(context.Context) error) error {
			return a.locker.Do(ctx, "wallet", func(ctx context.Context) error {
				time.Sleep(150 * time.Millisecond) // eight of these outlast a wait in place
				return a.locker.Do(ctx, "ledger", fn)
			})
		}
		require.NoError(t, manyTimes(ctx, calls, 10, func(i int) error {
			if i%2 == 0 {
				return both(ctx, func(ctx context.Context) error { return txlock.Do(ctx, a.Handle, "wallet", debit) })
			}
			return inTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
				return both(ctx, func(ctx context.Context) error { return debit(ctx, tx) })
			})
		}))
		a.requireDebits(t, calls)
	})
}

// Each key is handed straight from one holder to the next, so no try ever finds it free.
func TestARunThatNeedsTwoHotKeysDoesNotStarve(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		ctx, stop := context.WithCancel(await.Bounded(t))
		var crowd sync.WaitGroup
		defer crowd.Wait()
		defer stop()
		queued := newMeeting(9)
		for i := range 8 {
			crowd.Go(func() {
				for queued.join(ctx); ctx.Err() == nil; {
					_ = a.locker.Do(ctx, fmt.Sprint(i%2), func(context.Context) error { time.Sleep(80 * time.Millisecond); return nil })
				}
			})
		}
		queued.join(ctx)
		require.NoError(t, txlock.Do(ctx, a.Handle, key, func(ctx context.Context, tx *sql.Tx) error {
			return a.locker.DoAll(ctx, []string{"0", "1"}, func(ctx context.Context) error { return debit(ctx, tx) })
		}))
		a.requireDebits(t, 1)
	})
}

func TestHandlersThatReadAndThenTakeAContendedKey(t *testing.T) {
	eachApart(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		const requests = 100
		a := withTables(t, tg)
		g, err := idempotency.New(a.Handle, idempotency.WithIsolation(sql.LevelRepeatableRead))
		require.NoError(t, err)
		defer g.Close(t.Context())
		eachLocking(t, a, func(t *testing.T, take locking) {
			ctx := await.Bounded(t)
			require.NoError(t, manyTimes(ctx, requests, 8, func(int) error {
				return serve(ctx, g, func(ctx context.Context, tx *sql.Tx) error {
					return errors.Join(read(ctx, tx), take(ctx, a, key, func(ctx context.Context) error { return debit(ctx, tx) }))
				})
			}))
			a.requireDebits(t, requests)
		})
	})
}

func TestTicksThatReadAndThenTakeAContendedKey(t *testing.T) {
	eachApart(t, target.Databases(servers.MySQL, servers.Postgres), func(t *testing.T, tg target.Target) {
		const ticks = 30
		if tg.Kind == servers.Postgres {
			tg.Server = tg.Server.With("default_transaction_isolation", "serializable")
		}
		a, records := withTables(t, tg), make(chan scheduler.Record, 2*ticks)
		s, err := scheduler.New(a.Handle, a.locker, scheduler.WithLogger(target.Logger(t)), scheduler.WithHook(func(r scheduler.Record) { records <- r }))
		require.NoError(t, err)
		for i := range ticks {
			require.NoError(t, s.AddTx(fmt.Sprint(i), "0 0 29 2 *", func(ctx context.Context, tx *sql.Tx, _ scheduler.Run) error {
				return errors.Join(read(ctx, tx), a.locker.Do(ctx, key, func(ctx context.Context) error { return debit(ctx, tx) }))
			}))
			require.NoError(t, s.RunNow(t.Context(), fmt.Sprint(i)))
		}
		ctx, stop := context.WithCancel(t.Context())
		stopped := await.Go(func() error { return s.Run(ctx) })
		defer func() { stop(); assert.NoError(t, await.Value(t, stopped)) }()
		for range ticks {
			r := await.Value(t, records)
			require.Equal(t, scheduler.Succeeded, r.Outcome, r.Error)
		}
		a.requireDebits(t, ticks)
	})
}

func TestSerializableRequestsWithUnrelatedKeysDoNotConflict(t *testing.T) {
	eachApart(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		const requests = 400
		a, ctx := newApp(t, tg), await.Bounded(t)
		g := a.idempotency(t)
		var runs atomic.Int64
		require.NoError(t, manyTimes(ctx, requests, 16, func(i int) error {
			_, err := g.DoTx(ctx, idempotency.Request{Key: fmt.Sprint(i)}, func(context.Context, *sql.Tx) ([]byte, error) {
				runs.Add(1)
				return nil, nil
			}, idempotency.WithIsolation(sql.LevelSerializable))
			return err
		}))
		require.EqualValues(t, requests, runs.Load(), "none needed a second run")
	})
}

func TestARunThatHasLostCommitsNothingWhateverItsFunctionDoes(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL, target.SQLite), func(t *testing.T, tg target.Target) {
		a, other := withTables(t, tg), newApp(t, tg)
		eachHost(t, a, hosts, func(t *testing.T, run runner) {
			ctx, holder, gaveUp := await.Bounded(t), other.acquire(t, key), make(chan error, 10)
			released := await.Go(func() error { return errors.Join(<-gaveUp, holder.Release(ctx)) })
			require.NoError(t, run(ctx, func(ctx context.Context, tx *sql.Tx) error {
				_ = note(ctx, tx, "before")
				if err := a.locker.Do(ctx, key, target.Nothing); err != nil {
					gaveUp <- err
					_ = note(ctx, tx, "without the key")
					return nil
				}
				return note(ctx, tx, "with the key")
			}))
			require.ErrorIs(t, await.Value(t, released), lock.ErrBusy)
			a.requireNotes(t, "before", "with the key")
		})
	})
}

func TestACallerThatLimitsItsWaitGetsErrBusyAndNoSecondRun(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		a, runs := withTables(t, tg), 0
		a.acquire(t, "lease")
		a.locked(t, "row")
		err := doTx.on(t, a)(await.Bounded(t), func(ctx context.Context, tx *sql.Tx) error {
			runs++
			assert.ErrorIs(t, a.locker.TryDo(ctx, "lease", target.Nothing), lock.ErrBusy)
			assert.ErrorIs(t, a.locker.Do(ctx, "lease", target.Nothing, lock.WithWait(1200*time.Millisecond)), lock.ErrBusy)
			assert.ErrorIs(t, txlock.TryLock(ctx, a.Handle, tx, "row"), lock.ErrBusy)
			_, err := tx.ExecContext(ctx, "SET LOCAL lock_timeout = 1200")
			assert.NoError(t, err)
			return txlock.Lock(ctx, a.Handle, tx, "row")
		})
		require.ErrorIs(t, err, lock.ErrBusy)
		require.Equal(t, 1, runs)
	})
}

func TestARequestThatHasChargedIsNotRunAgain(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		a, charges := withTables(t, tg), 0
		g, ctx, holder := a.idempotency(t), await.Bounded(t), newApp(t, tg).acquire(t, key)
		chargeAndThen := func(opts ...lock.Option) error {
			return doTx.on(t, a)(ctx, func(ctx context.Context, tx *sql.Tx) error {
				// A key that is new in each run would not stop a second charge.
				_, err := g.Do(ctx, idempotency.Request{Key: fmt.Sprint(charges)}, func(context.Context) ([]byte, error) { charges++; return nil, nil })
				return errors.Join(err, a.locker.Do(ctx, key, func(ctx context.Context) error { return debit(ctx, tx) }, opts...))
			})
		}
		require.ErrorIs(t, chargeAndThen(lock.WithTTL(time.Second)), lock.ErrBusy, "it waits for one TTL")
		require.Equal(t, 1, charges)

		time.AfterFunc(2*time.Second, func() { _ = holder.Release(ctx) })
		require.NoError(t, chargeAndThen())
		require.Equal(t, 2, charges)
		a.requireDebits(t, 1)
	})
}

func TestAPermitIsWaitedForWithoutAConnection(t *testing.T) {
	target.Each(t, target.Pairs(servers.Postgres, target.SQLite), func(t *testing.T, tg target.Target) {
		a, runs := withTables(t, tg), 0
		ctx, holder := await.Bounded(t), newApp(t, tg).acquire(t, key, lock.WithPermits(1))
		gaveUp := make(chan struct{}, 10)
		released := await.Go(func() error { <-gaveUp; return holder.Release(ctx) })
		require.NoError(t, txlock.Do(ctx, a.Handle, "outer", func(ctx context.Context, tx *sql.Tx) error {
			defer func() { runs++; gaveUp <- struct{}{} }()
			return a.locker.Do(ctx, key, func(ctx context.Context) error {
				lease, _ := lock.FromContext(ctx)
				_, err := lease.Token(ctx)
				return errors.Join(err, debit(ctx, tx))
			}, lock.WithPermits(1))
		}))
		require.NoError(t, await.Value(t, released))
		require.Equal(t, 2, runs)
		require.NoError(t, a.locker.Do(ctx, key, target.Nothing), "the permit has been given back")
	})
}

func TestADeadlineOfTheFunctionsOwnLimitsTheWaitAcrossRuns(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		a.acquire(t, "lease")
		a.locked(t, "row")
		for key, take := range map[string]locking{"lease": byLease, "row": byTxlock} {
			outside := await.Bounded(t)
			require.NoError(t, txlock.Do(outside, a.Handle, "outer", func(ctx context.Context, tx *sql.Tx) error {
				brief, cancel := context.WithTimeout(ctx, 2*time.Second)
				defer cancel()
				if err := take(brief, a, key, target.Nothing); !errors.Is(err, context.DeadlineExceeded) {
					return err
				}
				return note(ctx, tx, "without the key")
			}))
			a.requireNotes(t, "without the key")
		}
	})
}

func TestAKeyThatTheFunctionHasGivenUpOnIsNotWaitedFor(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		a, outside := newApp(t, tg), await.Bounded(t)
		a.acquire(t, "optional")
		holder := a.acquire(t, key)
		require.NoError(t, doTx.on(t, a)(outside, func(ctx context.Context, _ *sql.Tx) error {
			defer holder.Release(outside) //nolint:errcheck // the second run would wait for it
			brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
			defer cancel()
			assert.Error(t, a.locker.Do(brief, "optional", target.Nothing))
			return a.locker.Do(ctx, key, target.Nothing)
		}))
	})
}

func TestARowThatStaysLockedIsWaitedForWithNoOtherKey(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		ctx, own, ours := await.Bounded(t), a.locked(t, "row"), doTx.on(t, a)
		done := await.Go(func() error {
			return ours(ctx, func(ctx context.Context, _ *sql.Tx) error {
				return a.locker.Do(ctx, "lease", func(ctx context.Context) error { return txlock.Do(ctx, a.Handle, "row", debit) })
			})
		})
		await.Until(t, "it waits without a limit", func() bool {
			return a.Int(t, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' "+
				"AND clock_timestamp() - query_start > '1 s'") > 0
		})
		require.NoError(t, a.locker.TryDo(ctx, "lease", target.Nothing))
		require.NoError(t, errors.Join(own.Commit(), await.Value(t, done)))
		a.requireDebits(t, 1)
	})
}
