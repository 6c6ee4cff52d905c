package transactions

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"testing"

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

func TestAClientThatHangsUpAndRetriesIsDebitedOnce(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		g := a.idempotency(t)
		request := func(ctx context.Context, meanwhile func(*sql.Tx)) error {
			_, err := g.DoTx(ctx, idempotency.Request{Key: "k"}, func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
				meanwhile(tx)
				return nil, txlock.Do(context.WithoutCancel(ctx), a.Handle, key, debit)
			}, idempotency.WithWait(await.Patience))
			return err
		}
		client, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		require.ErrorIs(t, request(client, func(tx *sql.Tx) {
			hangUp()
			await.Until(t, "the rollback", func() bool { return errors.Is(read(t.Context(), tx), sql.ErrTxDone) })
		}), context.Canceled)
		require.NoError(t, request(await.Bounded(t), func(*sql.Tx) {}))
		a.requireDebits(t, 1)
	})
}

func TestCallsThatJoinFailAfterARollbackAndGoOnAfterACommit(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		g := a.idempotency(t)
		q, err := tasks.New(a.Handle, a.locker)
		require.NoError(t, err)
		s, err := scheduler.New(a.Handle, a.locker)
		require.NoError(t, err)
		outside := a.acquire(t, "outside").Context()
		for _, result := range []error{errWork, nil} {
			var after context.Context
			require.ErrorIs(t, txlock.Do(outside, a.Handle, "outer", func(ctx context.Context, _ *sql.Tx) error {
				after = context.WithoutCancel(ctx)
				return result
			}), result)
			for i, err := range []error{
				txlock.Do(after, a.Handle, key, debit),
				fence.Do(after, a.Handle, debit),
				a.locker.Do(after, key, target.Nothing),
				a.locker.TryDo(after, key, target.Nothing, lock.WithPermits(2)),
				q.Enqueue(after, tasks.Request{Kind: "mail"}),
				q.Cancel(after, "mail", key),
				s.Schedule(after, scheduler.Entry{Name: "n", Kind: "k", Spec: "@daily"}),
				s.Unschedule(after, "n"),
			} {
				if result == nil {
					assert.NoError(t, err, i)
				} else {
					assert.ErrorIs(t, err, sql.ErrTxDone, i)
				}
			}
			_, err = g.DoTx(after, idempotency.Request{Key: "its own"}, func(ctx context.Context, _ *sql.Tx) ([]byte, error) {
				return nil, txlock.Do(ctx, a.Handle, key, debit)
			})
			require.NoError(t, err, "DoTx does not join")
		}
		a.requireDebits(t, 3)
		require.NoError(t, newApp(t, tg).locker.Do(await.Bounded(t), key, target.Nothing), "an ended transaction keeps no lease")
	})
}

func TestNoCallThatJoinedOutlastsTheRollback(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		a := newApp(t, tg)
		a.acquire(t, "busy")
		var waiting <-chan error
		var kept *lock.Lease
		require.ErrorIs(t, txlock.Do(await.Bounded(t), a.Handle, "outer", func(ctx context.Context, _ *sql.Tx) (err error) {
			kept, err = a.locker.Acquire(ctx, "free")
			require.NoError(t, err)
			waiting = await.Go(func() error { return a.locker.Do(context.WithoutCancel(ctx), "busy", target.Nothing) })
			return errWork
		}), errWork)
		assert.ErrorIs(t, context.Cause(kept.Context()), lock.ErrLost)
		assert.ErrorIs(t, kept.Release(t.Context()), lock.ErrLost)
		require.ErrorIs(t, await.Value(t, waiting), sql.ErrTxDone)
	})
}

func TestEveryKeyOfACallIsKept(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		a, outside := newApp(t, tg), await.Bounded(t)
		require.NoError(t, txlock.Do(outside, a.Handle, "outer", func(ctx context.Context, _ *sql.Tx) error {
			require.NoError(t, a.locker.DoAll(ctx, []string{"sqllock:like one of the library's", key}, target.Nothing))
			require.ErrorIs(t, a.locker.TryDo(outside, key, target.Nothing), lock.ErrBusy)
			return nil
		}))
	})
}

func TestKeysStayLockedWhenAJoinedDoRollsBack(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		eachLocking(t, a, func(t *testing.T, take locking) {
			require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, "outer", func(ctx context.Context, _ *sql.Tx) error {
				require.ErrorIs(t, byTxlock(ctx, a, "inner", func(ctx context.Context) error {
					return errors.Join(take(ctx, a, t.Name(), target.Nothing), errWork)
				}), errWork)
				other := a.begin(t, sql.LevelDefault)
				require.ErrorIs(t, txlock.TryLock(await.Bounded(t), a.Handle, other, t.Name()), lock.ErrBusy)
				return other.Rollback()
			}))
		})
	})
}

// Postgres gives the row to a waiter the moment that the savepoint is rolled back.
func TestARunStartsAgainIfAnotherGetsInAtARollbackToASavepoint(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		a, other := withTables(t, tg), newApp(t, tg)
		var rival <-chan error
		var seen atomic.Int64
		require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, "outer", func(ctx context.Context, tx *sql.Tx) error {
			_ = byTxlock(ctx, a, "inner", func(ctx context.Context) error {
				return errors.Join(errWork, byTxlock(ctx, a, key, func(context.Context) error {
					if rival == nil {
						rival = await.Go(func() error { return txlock.Do(await.Bounded(t), other.Handle, key, debit) })
						a.awaitBlocked(t)
					}
					seen.Store(a.Int(t, readDebits))
					return nil
				}))
			})
			_, err := tx.ExecContext(ctx, a.SQL("UPDATE wallet SET debits = ?"), seen.Load()+1)
			return err
		}))
		require.NoError(t, await.Value(t, rival))
		a.requireDebits(t, 2)
	})
}
