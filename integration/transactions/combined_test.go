package transactions

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/txlock"
)

func TestAFailedTryUndoesNoOtherGoroutinesWrite(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		a, written := withTables(t, tg), 0
		a.locked(t, key)
		require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, "other", func(ctx context.Context, tx *sql.Tx) error {
			tried := await.Go(func() error { return a.locker.Do(ctx, key, target.Nothing, lock.WithWait(500*time.Millisecond)) })
			for ; len(tried) == 0; written++ {
				require.NoError(t, note(ctx, tx, "acknowledged"))
			}
			require.ErrorIs(t, <-tried, lock.ErrBusy)
			return nil
		}))
		require.EqualValues(t, written, a.Int(t, "SELECT count(*) FROM notes"))
	})
}

func TestAnInterruptedTryLeavesNoSettingInThePool(t *testing.T) {
	target.Each(t, target.Databases(innoDB...), func(t *testing.T, tg target.Target) {
		other, a := newApp(t, tg), newApp(t, tg, sqldb.WithoutReaper())
		other.locked(t, key)
		a.SetMaxOpenConns(1)
		const limit = "SELECT @@innodb_lock_wait_timeout"
		before := a.Int(t, limit)

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		tx, err := a.BeginTx(ctx, nil)
		require.NoError(t, err)
		tried := await.Go(func() error { return txlock.TryLock(t.Context(), a.Handle, tx, key) })
		other.awaitBlocked(t)
		cancel()
		require.Error(t, await.Value(t, tried))
		require.Equal(t, before, a.Int(t, limit))
	})
}

func TestASecondTransactionOnTheSameKeyIsRefused(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		a := newApp(t, tg)
		require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, "other", func(ctx context.Context, _ *sql.Tx) error {
			return a.locker.Do(ctx, key, func(ctx context.Context) error {
				second := a.begin(t, sql.LevelDefault)
				require.ErrorIs(t, fence.Guard(ctx, a.Handle, second), lock.ErrUnsupported)
				require.ErrorIs(t, txlock.Lock(ctx, a.Handle, second, key), lock.ErrUnsupported)
				return nil
			})
		}))
	})
}

func TestATransactionMayWriteAKeyThatItHasRead(t *testing.T) {
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, "other", func(ctx context.Context, tx *sql.Tx) error {
			require.NoError(t, a.locker.Do(ctx, key, func(ctx context.Context) error { return read(ctx, tx) }, lock.Shared()))
			return a.locker.Do(ctx, key, func(ctx context.Context) error { return debit(ctx, tx) })
		}))
		a.requireDebits(t, 1)
	})
}

// The third holds a lease while its guard waits, which hides the cycle from the database.
func TestTxlocksAndLeasesInOppositeOrders(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		a, begun := newApp(t, tg), newMeeting(3)
		var thirdAsked atomic.Bool
		orders := [][2]int{{0, 1}, {1, 0}, {2, 1}}
		require.NoError(t, errors.Join(await.Together(len(orders), func(i int) error {
			return txlock.Do(await.Bounded(t), a.Handle, fmt.Sprint(orders[i][0]), func(ctx context.Context, _ *sql.Tx) error {
				if begun.join(ctx); i < 2 && !thirdAsked.Load() {
					a.awaitBlocked(t)
					thirdAsked.Store(true)
				}
				return a.locker.Do(ctx, fmt.Sprint(orders[i][1]), target.Nothing)
			})
		})()...))
	})
}

func TestASecondWriterInsideOurTransactionIsRefusedOnSQLite(t *testing.T) {
	target.Each(t, target.Databases(target.SQLite), func(t *testing.T, tg target.Target) {
		a := newApp(t, tg)
		g, req := a.idempotency(t), idempotency.Request{Key: "k"}
		require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, key, func(ctx context.Context, _ *sql.Tx) error {
			_, err := g.DoTx(ctx, req, func(context.Context, *sql.Tx) ([]byte, error) { return nil, nil })
			require.ErrorIs(t, err, lock.ErrUnsupported)
			_, err = g.Do(ctx, req, func(context.Context) ([]byte, error) { return nil, nil })
			require.ErrorIs(t, err, lock.ErrUnsupported)
			return nil
		}))
	})
}

func TestMistakesAreNoOutage(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		ctx, a := await.Bounded(t), newApp(t, tg)
		ended := a.begin(t, sql.LevelDefault)
		require.NoError(t, ended.Commit())
		for name, err := range map[string]error{
			"an ended transaction": txlock.Lock(ctx, a.Handle, ended, key),
			"a hidden error": txlock.Do(ctx, a.Handle, key, func(ctx context.Context, tx *sql.Tx) error {
				_, _ = tx.ExecContext(ctx, "SELECT 1/0")
				return nil
			}),
			"another isolation level": txlock.Do(ctx, a.Handle, key, func(ctx context.Context, _ *sql.Tx) error {
				return txlock.Do(ctx, a.Handle, "inner", target.NothingIn, txlock.WithIsolation(sql.LevelSerializable))
			}),
		} {
			require.Error(t, err, name)
			require.NotErrorIs(t, err, lock.ErrUnavailable, name)
		}
	})
}
