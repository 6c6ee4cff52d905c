package client

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/strategies/advisory"
	"github.com/sqllock/sqllock/txlock"
)

func TestLockAndLockTxExcludeEachOther(t *testing.T) {
	target.Each(t, target.Pairs(servers.Postgres, servers.MySQL, target.SQLite), func(t *testing.T, tg target.Target) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*await.Patience)
		defer cancel()
		a, b := open(t, tg), open(t, tg)
		a.pool.MustExec(t, "CREATE TABLE wallet (n BIGINT NOT NULL)")
		a.pool.MustExec(t, "INSERT INTO wallet VALUES (0)")
		add := func(ctx context.Context, tx *sql.Tx) error {
			var n int
			if err := tx.QueryRowContext(ctx, "SELECT n FROM wallet").Scan(&n); err != nil {
				return err
			}
			_, err := tx.ExecContext(ctx, a.pool.SQL("UPDATE wallet SET n = ?"), n+1)
			return err
		}
		calls := []func() error{
			func() error { return a.LockTx(ctx, "k", add) },
			func() error {
				return b.Tx(ctx, func(ctx context.Context, _ *sql.Tx) error { return b.LockTx(ctx, "k", add) })
			},
			func() error {
				return a.Lock(ctx, "k", func(ctx context.Context) error { return a.LockTx(ctx, "k", add) })
			},
			func() error { // it reads outside any transaction, so only the lease protects it
				return b.Lock(ctx, "k", func(ctx context.Context) error {
					var n int
					if err := b.pool.QueryRowContext(ctx, "SELECT n FROM wallet").Scan(&n); err != nil {
						return err
					}
					return b.Tx(ctx, func(ctx context.Context, tx *sql.Tx) error {
						_, err := tx.ExecContext(ctx, a.pool.SQL("UPDATE wallet SET n = ?"), n+1)
						return err
					})
				})
			},
		}
		const rounds = 6
		var all sync.WaitGroup
		for _, call := range calls {
			all.Go(func() {
				for range rounds {
					assert.NoError(t, call())
				}
			})
		}
		all.Wait()
		require.EqualValues(t, rounds*len(calls), a.pool.Int(t, "SELECT n FROM wallet"))

		if tg.Kind != target.SQLite {
			require.NoError(t, a.LockTx(ctx, "k", func(inner context.Context, _ *sql.Tx) error {
				assert.ErrorIs(t, b.Lock(ctx, "k", target.Nothing, lock.WithWait(0)), lock.ErrBusy)
				return a.Lock(inner, "k", target.Nothing)
			}))
		}
	})
}

func TestLockTxNestsInEitherOrder(t *testing.T) {
	target.Each(t, target.Pairs(servers.Postgres), func(t *testing.T, tg target.Target) {
		var haveFirst sync.WaitGroup
		haveFirst.Add(2)
		transfer := func(r replica, from, to string) <-chan error {
			arrive := sync.OnceFunc(haveFirst.Done)
			return await.Go(func() error {
				return r.LockTx(t.Context(), from, func(ctx context.Context, _ *sql.Tx) error {
					arrive()
					haveFirst.Wait()
					return r.LockTx(ctx, to, target.NothingIn)
				})
			})
		}
		one, other := transfer(open(t, tg), "a", "b"), transfer(open(t, tg), "b", "a")
		require.NoError(t, await.Value(t, one))
		require.NoError(t, await.Value(t, other))
	})
}

func TestATxlockIsListedOnceItHasKeptSomeoneWaiting(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL, servers.MariaDB, servers.PgBouncer), func(t *testing.T, tg target.Target) {
		ctx, holder, waiter := t.Context(), open(t, tg), open(t, tg)
		for key, wait := range map[string]func(string) error{
			"for a txlock":       func(key string) error { return waiter.LockTx(ctx, key, target.NothingIn) },
			"in its own process": func(key string) error { return holder.LockTx(ctx, key, target.NothingIn) },
			"for a lease":        func(key string) error { return waiter.Lock(ctx, key, target.Nothing) },
		} {
			listed := func() []admin.Lock {
				locks, _, err := admin.Find(ctx, holder.DB, admin.Query{Namespace: "shop"})
				require.NoError(t, err)
				return slices.DeleteFunc(locks, func(l admin.Lock) bool { return l.Key != key })
			}
			var waited <-chan error
			err := holder.LockTx(ctx, key, func(ctx context.Context, tx *sql.Tx) error {
				query, session := "SELECT CONNECTION_ID()", int64(0)
				if tg.Kind.IsPostgres() {
					query = "SELECT pg_backend_pid()"
				}
				require.NoError(t, tx.QueryRowContext(ctx, query).Scan(&session))
				require.Empty(t, listed())
				waited = await.Go(func() error { return wait(key) })
				await.Until(t, "the txlock is listed, "+key, func() bool { return len(listed()) > 0 })
				l := listed()[0]
				require.Equal(t, "txlock", l.Strategy)
				require.Equal(t, session, l.Session)
				require.Contains(t, l.Holder, ":")
				require.Equal(t, 1, l.Waiters)
				require.Greater(t, l.HeldFor, 50*time.Millisecond)

				eviction := admin.Eviction{Namespace: "shop", Key: key}
				_, err := admin.Release(t.Context(), holder.DB, eviction)
				require.ErrorIs(t, err, admin.ErrNeedsForce)
				eviction.Force = true
				_, err = admin.Release(t.Context(), holder.DB, eviction)
				require.NoError(t, err)
				if key != "in its own process" { // where it waits in memory, for this function to return
					require.NoError(t, await.Value(t, waited))
					waited = nil
				}
				return nil
			})
			require.ErrorIs(t, err, lock.ErrUnavailable)
			if waited != nil {
				require.NoError(t, await.Value(t, waited))
			}
			require.Empty(t, listed())
		}
	})
}

// On InnoDB a plain txlock locks two rows, and a LockTx that has a lease must not take them in the other order.
func TestLockTxWithALeaseDoesNotDeadlockATxlock(t *testing.T) {
	t.Parallel()
	ctx, tg := t.Context(), target.New(t, target.Pair{Strategy: "advisory", Kind: servers.MySQL})
	r := open(t, tg)
	first, err := r.pool.BeginTx(ctx, nil)
	require.NoError(t, err)
	defer first.Rollback()
	require.NoError(t, txlock.Lock(ctx, r.DB, first, "k"))
	waiters := func(n int64) func() bool {
		return func() bool {
			return r.pool.Int(t, "SELECT count(*) FROM information_schema.processlist WHERE info LIKE 'INSERT INTO sqllock_fences%'") == n
		}
	}

	leased := await.Go(func() error { return r.LockTx(ctx, "k", target.NothingIn) })
	await.Until(t, "LockTx waits", waiters(1))
	second, err := r.pool.BeginTx(ctx, nil)
	require.NoError(t, err)
	plain := await.Go(func() error { return errors.Join(txlock.Lock(ctx, r.DB, second, "k"), second.Commit()) })
	await.Until(t, "both wait", waiters(2))
	require.NoError(t, first.Commit())
	require.NoError(t, await.Value(t, plain))
	require.NoError(t, await.Value(t, leased))
}

func TestALeaseThatIsLostUnderLockTxIsReported(t *testing.T) {
	t.Parallel()
	ctx, tg, events := t.Context(), target.New(t, target.Pair{Strategy: "advisory", Kind: servers.Postgres}), make(chan lock.Event, 2)
	pool := tg.Connect(t, txlock.WithHook(func(e lock.Event) { events <- e }))
	c, err := sqllock.Open(ctx, pool.Handle, sqllock.WithStrategy(advisory.New))
	require.NoError(t, err)
	defer c.Close(ctx)
	err = c.LockTx(ctx, "k", func(ctx context.Context, _ *sql.Tx) error {
		_ = c.Lock(ctx, "k", func(ctx context.Context) error {
			pool.MustExec(t, `SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
				WHERE locktype = 'advisory' AND objsubid = 1 AND usename = current_user`)
			await.Value(t, ctx.Done())
			return nil
		})
		return nil
	})
	require.ErrorIs(t, err, lock.ErrLost)
	require.Equal(t, lock.Acquired, await.Value(t, events).Kind)
	require.Equal(t, lock.Lost, await.Value(t, events).Kind)
}
