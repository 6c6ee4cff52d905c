package client

import (
	"context"
	"database/sql"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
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
				assert.ErrorIs(t, b.Lock(ctx, "k", nothing, lock.WithWait(0)), lock.ErrBusy)
				return a.Lock(inner, "k", nothing)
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
					return r.LockTx(ctx, to, noWrites)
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
			"for a txlock": func(key string) error { return waiter.LockTx(ctx, key, noWrites) },
			"for a lease":  func(key string) error { return waiter.Lock(ctx, key, nothing) },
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
				require.Greater(t, l.HeldFor, 50*time.Millisecond)

				eviction := admin.Eviction{Namespace: "shop", Key: key}
				_, err := admin.Release(t.Context(), holder.DB, eviction)
				require.ErrorIs(t, err, admin.ErrNeedsForce)
				eviction.Force = true
				_, err = admin.Release(t.Context(), holder.DB, eviction)
				require.NoError(t, err)
				require.NoError(t, await.Value(t, waited))
				return nil
			})
			require.ErrorIs(t, err, lock.ErrUnavailable)
			require.Empty(t, listed())
		}
	})
}
