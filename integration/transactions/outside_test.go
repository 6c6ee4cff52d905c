package transactions

import (
	"context"
	"database/sql"
	"errors"
	"path"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/txlock"
)

func TestWorkOutsideCommitsByItself(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		eachHost(t, a, hosts, func(t *testing.T, run runner) {
			require.ErrorIs(t, run(await.Bounded(t), func(ctx context.Context, tx *sql.Tx) error {
				found, _ := sqllock.TxFrom(ctx)
				assert.Same(t, tx, found)
				_, ok := sqllock.TxFrom(sqllock.Outside(ctx))
				assert.False(t, ok)
				assert.NoError(t, txlock.Do(sqllock.Outside(ctx), a.Handle, "audit", func(ctx context.Context, tx *sql.Tx) error { return note(ctx, tx, "stays") }))
				assert.NoError(t, a.locker.Do(ctx, key, target.Nothing))
				assert.ErrorIs(t, txlock.Do(sqllock.Outside(ctx), a.Handle, key, target.NothingIn), lock.ErrUnsupported, "it would wait for its caller")
				return errors.Join(note(ctx, tx, "undone"), errWork)
			}), errWork)
			a.requireNotes(t, "stays")
		})
	})
}

func TestAConflictAfterAnEffectThatStays(t *testing.T) {
	target.Each(t, target.Databases(servers.MySQL), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		eachHost(t, a, hosts, func(t *testing.T, run runner) {
			runs := 0
			err := run(await.Bounded(t), func(ctx context.Context, tx *sql.Tx) error {
				runs++
				assert.NoError(t, read(ctx, tx))
				if runs == 1 {
					assert.NoError(t, txlock.Do(sqllock.Outside(ctx), a.Handle, key, debit))
				}
				return txlock.Do(ctx, a.Handle, key, debit)
			})
			if name := path.Base(t.Name()); name == doTx.name || name == txMiddleware.name {
				require.ErrorIs(t, err, fence.ErrStaleSnapshot)
				require.Equal(t, 1, runs)
			} else {
				require.NoError(t, err)
				require.Equal(t, 2, runs)
			}
		})
	})
}

func TestARunThatHasLostHasNoEffectThatStays(t *testing.T) {
	target.Each(t, target.Databases(servers.MySQL), func(t *testing.T, tg target.Target) {
		a, runs, charges := withTables(t, tg), 0, 0
		g, outside := a.idempotency(t), await.Bounded(t)
		require.NoError(t, doTx.on(t, a)(outside, func(ctx context.Context, tx *sql.Tx) error {
			runs++
			require.NoError(t, read(ctx, tx))
			if runs == 1 {
				require.NoError(t, txlock.Do(outside, a.Handle, key, debit))
			}
			_ = txlock.Do(ctx, a.Handle, key, debit)
			_, _ = g.Do(ctx, idempotency.Request{Key: string(rune('0' + runs))}, func(context.Context) ([]byte, error) { charges++; return nil, nil })
			_ = txlock.Do(sqllock.Outside(ctx), a.Handle, "audit", func(ctx context.Context, tx *sql.Tx) error { return note(ctx, tx, "once") })
			return nil
		}))
		require.Equal(t, [2]int{2, 1}, [2]int{runs, charges})
		a.requireNotes(t, "once")
	})
}

func TestASecondRunIsReportedWithItsCause(t *testing.T) {
	target.Each(t, target.Databases(servers.MySQL), func(t *testing.T, tg target.Target) {
		reruns := make(chan sqldb.Rerun, 10)
		a, other := withTables(t, tg, sqldb.WithRerunHook(func(r sqldb.Rerun) { reruns <- r })), newApp(t, tg)
		outside, holder, runs := await.Bounded(t), other.acquire(t, "busy", lock.WithNamespace("shop")), 0
		require.NoError(t, doTx.on(t, a)(outside, func(ctx context.Context, tx *sql.Tx) error {
			runs++
			require.NoError(t, read(ctx, tx))
			switch runs {
			case 1:
				require.NoError(t, txlock.Do(outside, other.Handle, key, debit))
			case 2:
				defer holder.Release(outside) //nolint:errcheck // the third run would wait for it
			}
			return byTxlock(ctx, a, key, func(ctx context.Context) error {
				return a.locker.Do(ctx, "busy", target.Nothing, lock.WithNamespace("shop"))
			})
		}))
		second, third := await.Value(t, reruns), await.Value(t, reruns)
		require.ErrorIs(t, second.Err, fence.ErrStaleSnapshot)
		require.ErrorIs(t, third.Err, lock.ErrBusy)
		second.Err, third.Err = nil, nil
		require.Equal(t, sqldb.Rerun{Call: "request", Run: 2, Cause: "stale_snapshot", Key: key}, second)
		require.Equal(t, sqldb.Rerun{Call: "request", Run: 3, Cause: "busy_key", Namespace: "shop", Key: "busy"}, third)
		require.Empty(t, reruns)
	})
}

func TestAFunctionThatAlwaysConflictsIsGivenUp(t *testing.T) {
	target.Each(t, target.Databases(target.SQLite), func(t *testing.T, tg target.Target) {
		a, runs := newApp(t, tg), 0
		require.ErrorIs(t, doTx.on(t, a)(await.Bounded(t), func(context.Context, *sql.Tx) error {
			runs++
			return fence.ErrStaleSnapshot
		}), fence.ErrStaleSnapshot)
		require.Equal(t, 20, runs)
	})
}

func TestASecondRunLeavesOutAKeyThatItAlsoTakesOutside(t *testing.T) {
	target.Each(t, target.Databases(servers.MySQL), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		eachLocking(t, a, func(t *testing.T, take locking) {
			outside, runs := await.Bounded(t), 0
			require.NoError(t, txlock.Do(outside, a.Handle, "outer", func(ctx context.Context, tx *sql.Tx) error {
				runs++
				err := errors.Join(take(sqllock.Outside(ctx), a, key, target.Nothing), read(ctx, tx))
				if runs == 1 {
					require.NoError(t, txlock.Do(outside, a.Handle, key, debit))
				}
				return errors.Join(err, take(ctx, a, key, target.Nothing))
			}))
			require.Equal(t, 2, runs)
		})
	})
}

func TestRunsThatCannotStartAgainStillHaveTheirDeadlockFound(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		a, bothHaveAKey := withTables(t, tg), newMeeting(2)
		ctx, keys := await.Bounded(t), []string{"a", "b"}
		require.NoError(t, errors.Join(await.Together(2, func(i int) error {
			return txlock.Do(ctx, a.Handle, keys[i], func(ctx context.Context, _ *sql.Tx) error {
				sqllock.Outside(ctx)
				bothHaveAKey.join(ctx)
				return txlock.Do(ctx, a.Handle, keys[1-i], debit)
			})
		})()...))
		a.requireDebits(t, 2)
	})
}

func TestAChargeThatIsOnlyReplayedLetsTheRequestStartAgain(t *testing.T) {
	target.Each(t, target.Databases(servers.MySQL), func(t *testing.T, tg target.Target) {
		a, outside, runs := withTables(t, tg), await.Bounded(t), 0
		g := a.idempotency(t)
		request := func(ctx context.Context, tx *sql.Tx) error {
			_, err := g.Do(ctx, idempotency.Request{Key: "charge"}, func(context.Context) ([]byte, error) { return nil, nil })
			require.NoError(t, errors.Join(err, read(ctx, tx)))
			if runs++; runs < 3 {
				require.NoError(t, txlock.Do(outside, a.Handle, key, debit))
			}
			return txlock.Do(ctx, a.Handle, key, debit)
		}
		require.ErrorIs(t, doTx.on(t, a)(outside, request), fence.ErrStaleSnapshot)
		require.NoError(t, doTx.on(t, a)(outside, request))
	})
}
