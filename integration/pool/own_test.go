package pool

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/memory"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
	strategy "github.com/sqllock/sqllock/strategies/uniquekey"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/txlock"
)

// loops runs a scheduler and a queue until stop is called. ran hears of each task.
func loops(t *testing.T, db *sqldb.DB, l *lock.Locker) (q *tasks.Queue, ran <-chan struct{}, stop func()) {
	heard := make(chan struct{}, 1000)
	s, err := scheduler.New(db, l, scheduler.WithLogger(target.Logger(t)))
	require.NoError(t, err)
	require.NoError(t, s.Add("tick", "* * * * * *", func(context.Context, scheduler.Run) error { return nil }))
	q, err = tasks.New(db, l, tasks.WithLogger(target.Logger(t)))
	require.NoError(t, err)
	require.NoError(t, q.Handle("mail", func(context.Context, tasks.Task) error { heard <- struct{}{}; return nil }))
	ctx, cancel := context.WithCancel(t.Context())
	stopped := await.All(2, func(i int) error { return []func(context.Context) error{s.Run, q.Run}[i](ctx) })
	return q, heard, func() { cancel(); assert.NoError(t, stopped()) }
}

var mail = tasks.Request{Kind: "mail"}

func TestEverythingRunsOnFourConnectionsBesideAFullPool(t *testing.T) {
	each(t, uniquekey, []flavour{onPgxpool, onMySQL}, 4, func(t *testing.T, a *app) {
		const callers = 24
		txs := a.open(t, a.size)
		ours := func() int { return len(a.sessions(t, txs...)) }
		ctx, l, guard := await.Bounded(t), a.locker(t), a.idempotency(t)
		q, ran, stop := loops(t, a.handle, l)
		burst := await.Go(await.All(callers, func(i int) error {
			return l.Do(ctx, fmt.Sprint(i%8), func(ctx context.Context) error {
				time.Sleep(50 * time.Millisecond)
				return errors.Join(q.Enqueue(ctx, mail), errorOf(guard.Do(ctx, request(rand.Text()), noResult)))
			}, lock.WithTTL(time.Duration(10+i%3)*time.Second))
		}))
		await.Until(t, "the burst is over", func() bool {
			assert.LessOrEqual(t, a.network.Open()-a.size, 4)
			return len(burst) > 0 && len(ran) == callers
		})
		require.NoError(t, <-burst)
		controls, err := scheduler.New(a.handle, l)
		require.NoError(t, err)
		require.NoError(t, controls.Pause(ctx, "tick")) // a job every second would keep a third in use
		await.Until(t, "it is quiet", func() bool { return ours() <= 2 })

		stop()
		require.NoError(t, errors.Join(guard.Close(ctx), l.Close(ctx)))
		await.Until(t, "nothing is left", func() bool { return ours() == 0 })
	})
}

// The lease has been waited for, in the server, on a connection of the application's.
func TestHeldLeasesAndIdleLoopsLeaveTheApplicationItsWholePool(t *testing.T) {
	each(t, []string{"uniquekey", "forupdate", "advisory"}, []flavour{onPgxpool, onMySQL}, 6, func(t *testing.T, a *app) {
		ctx, l := await.Bounded(t), a.locker(t)
		_, _, stop := loops(t, a.handle, l)
		defer stop()
		rival := acquire(t, a.other.Locker(t), "key")
		var lease *lock.Lease
		acquired := await.Go(func() (err error) { lease, err = l.Acquire(ctx, "key"); return err })
		await.Until(t, "it waits in the server", func() bool { return a.waiting(t) > 0 })
		require.NoError(t, errors.Join(rival.Release(ctx), await.Value(t, acquired)))
		a.open(t, a.size)
		require.NoError(t, lease.Release(ctx))
	})
}

func TestStalledBackgroundWorkDelaysNoRenewal(t *testing.T) {
	each(t, uniquekey, []flavour{onPgxpool}, 4, func(t *testing.T, a *app) {
		a.open(t, a.size)
		ctx, l, guard := await.Bounded(t), a.locker(t), a.idempotency(t)
		q, _, stop := loops(t, a.handle, l)
		defer stop()
		lease := acquire(t, l, "key", lock.WithTTL(shortTTL))
		stall, err := a.other.BeginTx(ctx, nil)
		require.NoError(t, err)
		defer stall.Rollback()
		require.NoError(t, errorOf(stall.ExecContext(ctx, "LOCK TABLE sqllock_requests, sqllock_task_requests, sqllock_schedulers")))
		stalled := await.All(8, func(int) error {
			return errors.Join(errorOf(guard.Do(ctx, request(rand.Text()), noResult)), q.Enqueue(ctx, mail))
		})

		require.ErrorIs(t, a.other.Locker(t).Do(ctx, "key", target.Nothing, lock.WithWait(shortTTL*5/4)), lock.ErrBusy)
		require.NoError(t, errors.Join(lease.Release(ctx), stall.Rollback(), stalled()))
	})
}

// A request whose reply is lost is not sent again, so its connection must be known to live.
func TestAConnectionThatWasClosedWhileIdleCostsNoError(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		a := unproxied(t, tg, tg.Connect(t).Handle)
		inMemory, err := lock.New(memory.New())
		require.NoError(t, err)
		q, err := tasks.New(a.handle, inMemory)
		require.NoError(t, err)
		for range 2 {
			require.NoError(t, q.Enqueue(await.Bounded(t), mail))
			kept := a.sessions(t)
			require.Len(t, kept, 1, "a queue keeps one for as long as its locker is open")
			a.endSessions(t, kept)
		}
		require.NoError(t, errors.Join(q.Enqueue(await.Bounded(t), mail), inMemory.Close(await.Bounded(t))))
		await.Until(t, "nothing is left", func() bool { return len(a.sessions(t)) == 0 })
		require.EqualValues(t, 3, a.other.Int(t, "SELECT count(*) FROM sqllock_task_requests"))
	})
}

func TestTxlockAloneKeepsNoConnection(t *testing.T) {
	each(t, uniquekey, []flavour{onPgx, onMySQL}, 2, func(t *testing.T, a *app) {
		require.NoError(t, txlock.Do(await.Bounded(t), a.handle, "key", target.NothingIn))
		txs := a.open(t, a.size)
		await.Until(t, "only the pool's are open", func() bool { return len(a.sessions(t, txs...)) == 0 })
	})
}

const (
	lifetime = 300 * time.Millisecond
	// A pgxpool closes its own idle connections only at a health check.
	pgxpoolLifetime = "&pool_max_conn_lifetime=300ms&pool_health_check_period=300ms"
)

// pgxConstructors has every way that pgx offers to make a pool. Each has a limit on a
// connection's lifetime.
var pgxConstructors = map[string]func(t *testing.T, url string) *sqldb.DB{
	"sql.Open": func(t *testing.T, url string) *sqldb.DB {
		db, err := sql.Open("pgx", url)
		require.NoError(t, err)
		return onSQL(t, db)
	},
	"stdlib.OpenDB": func(t *testing.T, url string) *sqldb.DB {
		config, err := pgx.ParseConfig(url)
		require.NoError(t, err)
		return onSQL(t, stdlib.OpenDB(*config))
	},
	"stdlib.OpenDB2": func(t *testing.T, url string) *sqldb.DB { return onSQL(t, stdlib.OpenDB2(url, stdlib.Options2{})) },
	"stdlib.GetConnector2": func(t *testing.T, url string) *sqldb.DB {
		return onSQL(t, sql.OpenDB(stdlib.GetConnector2(url, stdlib.Options2{})))
	},
	"pgxpool.New": func(t *testing.T, url string) *sqldb.DB {
		pool, err := pgxpool.New(t.Context(), url+pgxpoolLifetime)
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		return pgdb.FromPool(pool)
	},
	"pgxpool.New2":          func(t *testing.T, url string) *sqldb.DB { return pgdb.FromPool(new2(t, url)) },
	"stdlib.OpenDBFromPool": func(t *testing.T, url string) *sqldb.DB { return onSQL(t, stdlib.OpenDBFromPool(new2(t, url))) },
	"stdlib.GetPoolConnector": func(t *testing.T, url string) *sqldb.DB {
		return onSQL(t, sql.OpenDB(stdlib.GetPoolConnector(new2(t, url))))
	},
}

func onSQL(t *testing.T, db *sql.DB) *sqldb.DB {
	t.Cleanup(func() { db.Close() })
	db.SetConnMaxLifetime(lifetime)
	return pgdb.New(db)
}

func new2(t *testing.T, url string) *pgxpool.Pool {
	pool, err := pgxpool.New2(t.Context(), url+"&pool_max_conns=8"+pgxpoolLifetime, pgxpool.Options{})
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	return pool
}

func TestEveryConstructorOfPgx(t *testing.T) {
	t.Parallel()
	for name, open := range pgxConstructors {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			tg := target.New(t, target.Pair{Strategy: "uniquekey", Kind: servers.Postgres})
			a := unproxied(t, tg, open(t, tg.URL()))
			q, ran, stop := loops(t, a.handle, a.locker(t))
			defer stop()
			require.NoError(t, q.Enqueue(await.Bounded(t), mail))
			await.Value(t, ran)
			await.Until(t, "the queue listens", func() bool {
				return a.other.Int(t, "SELECT count(*) FROM pg_stat_activity WHERE usename = ? AND query LIKE 'LISTEN%'", a.Server.User()) > 0
			})
			acquire(t, a.locker(t), "key")
			await.Until(t, "the lease has its signal", func() bool {
				return a.other.Int(t, "SELECT count(*) FROM pg_locks JOIN pg_stat_activity USING (pid) WHERE usename = ? AND locktype = 'advisory'", a.Server.User()) > 0
			})
			first := a.sessions(t)
			await.Until(t, "every connection has been replaced", func() bool {
				return !slices.ContainsFunc(a.sessions(t), func(id int64) bool { return slices.Contains(first, id) })
			})
		})
	}
}

func TestEveryWayToAPgxpoolSharesItsLimits(t *testing.T) {
	t.Parallel()
	pool := new2(t, target.New(t, target.Pair{Strategy: "uniquekey", Kind: servers.Postgres}).URL())
	native, viaSQL := pgdb.FromPool(pool), onSQL(t, stdlib.OpenDBFromPool(pool))
	require.NoError(t, txlock.Do(await.Bounded(t), viaSQL, "key", func(ctx context.Context, outer *sql.Tx) error {
		return txlock.Do(ctx, native, "key", func(_ context.Context, inner *sql.Tx) error {
			require.Same(t, outer, inner)
			return nil
		})
	}))
}

// pgx gives a silent link 15 seconds to close.
func TestASilentLinkKeepsNoCallerLongPastItsDeadline(t *testing.T) {
	each(t, uniquekey, []flavour{onPgxpool}, 4, func(t *testing.T, a *app) {
		guard := a.idempotency(t)
		require.NoError(t, errorOf(guard.List(await.Bounded(t))))
		a.network.Drop()
		defer a.network.Heal()
		brief, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		defer cancel()
		select {
		case err := <-await.Go(func() error { return errorOf(guard.List(brief)) }):
			require.ErrorIs(t, err, context.DeadlineExceeded)
		case <-time.After(10 * time.Second):
			t.Fatal("the call is still waiting for the link")
		}
	})
}

// No connection can be opened beside this pool, as each would be a database of its own.
func TestAPoolThatCannotBeOpenedBeside(t *testing.T) {
	t.Parallel()
	pool, err := sql.Open("sqlite", ":memory:")
	require.NoError(t, err)
	defer pool.Close()
	pool.SetMaxOpenConns(1)
	a := &app{handle: sqlitedb.New(pool)}
	require.NoError(t, migrations.Up(await.Bounded(t), a.handle))
	guard := a.idempotency(t)
	for _, replayed := range []bool{false, true} {
		result, err := guard.DoTx(await.Bounded(t), request("key"), noResultTx)
		require.NoError(t, err)
		require.Equal(t, replayed, result.Replayed)
	}
}

func TestAServerThatTakesNoMoreConnections(t *testing.T) {
	each(t, []string{"uniquekey", "advisory"}, []flavour{onPgxpool, onMySQL}, 4, func(t *testing.T, a *app) {
		a.Server.LimitConnections(t, a.size)
		for _, tx := range a.open(t, a.size) {
			require.NoError(t, tx.commit())
		}
		a.requireNoConnection(t)
		ctx, l := await.Bounded(t), a.locker(t)
		require.NoError(t, await.All(8, func(i int) error { return l.Do(ctx, fmt.Sprint(i), a.query) })())
		require.NoError(t, l.Close(ctx))
		a.open(t, a.size)
	})
}

func TestAnOptionRaisesTheNumberForEveryHandle(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		const raised = 7
		ctx, c, other := await.Bounded(t), tg.Connect(t, sqldb.WithConnections(raised)), tg.Connect(t)
		c.SetMaxOpenConns(2) // which lends none
		second := pgdb.New(c.DB)
		s, err := scheduler.New(second, target.Client{Driver: strategy.New(second)}.Locker(t))
		require.NoError(t, err)
		stall, err := other.BeginTx(ctx, nil)
		require.NoError(t, err)
		defer stall.Rollback()
		require.NoError(t, errorOf(stall.ExecContext(ctx, "LOCK TABLE sqllock_runs")))
		stalled := await.All(2*raised, func(int) error { return errorOf(s.History(ctx, scheduler.Query{Job: "job"})) })
		await.Until(t, "slow work has all but one", func() bool {
			return other.Int(t, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") == raised-1
		})
		require.NoError(t, errors.Join(stall.Rollback(), stalled()))
	})
}

// InnoDB waits a whole second for a row, which is longer than a renewal can.
func TestTriesOfLockedRowsDelayNoRenewal(t *testing.T) {
	each(t, uniquekey, []flavour{onMySQL}, 3, func(t *testing.T, a *app) {
		ctx, l := await.Bounded(t), a.locker(t)
		tx, err := a.other.BeginTx(ctx, nil)
		require.NoError(t, err)
		defer tx.Rollback()
		locked := []string{"0", "1", "2", "3", "4", "5", "6", "7"}
		require.NoError(t, txlock.LockAll(ctx, a.other.Handle, tx, locked))

		lease := acquire(t, l, "key", lock.WithTTL(time.Second))
		var tries sync.WaitGroup
		for _, key := range locked {
			tries.Go(func() { assert.ErrorIs(t, errorOf(l.TryAcquire(ctx, key)), lock.ErrBusy) })
			time.Sleep(110 * time.Millisecond) // so that each overtakes the last, in a batch of its own
		}
		tries.Wait()
		require.NoError(t, lease.Release(ctx))
	})
}
