package transactions

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/strategies/uniquekey"
)

var (
	forUpdate = target.Pair{Strategy: "forupdate", Kind: servers.Postgres}
	advisory  = target.Pair{Strategy: "advisory", Kind: servers.MySQL}
)

// withRoomForTwo runs fn with a pool that leaves two connections for locks.
func withRoomForTwo(t *testing.T, pairs []target.Pair, fn func(*testing.T, app)) {
	target.Each(t, pairs, func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		a.SetMaxOpenConns(4)
		fn(t, a)
	})
}

// takeWithTTLs takes a key of the caller's own for each of the given TTLs, in seconds.
func (a app) takeWithTTLs(ctx context.Context, caller int, seconds ...time.Duration) error {
	for i, ttl := range seconds {
		if err := a.locker.Do(ctx, fmt.Sprint("key ", caller, i), target.Nothing, lock.WithTTL(ttl*time.Second)); err != nil {
			return err
		}
	}
	return nil
}

// The lease around them is a row, and takes none.
func TestRunsThatEachNeedOneMoreConnectionForALock(t *testing.T) {
	withRoomForTwo(t, []target.Pair{forUpdate}, func(t *testing.T, a app) {
		around := target.Acquire(t, target.Client{Driver: uniquekey.New(a.Handle)}.Locker(t), "around")
		ctx, cancel := context.WithTimeout(around.Context(), await.Patience)
		defer cancel()
		for name, second := range map[string]lock.Option{"another TTL": lock.WithTTL(time.Minute), "a permit": lock.WithPermits(2)} {
			inTx, bothHaveOne := doTx.on(t, a), newMeeting(2)
			require.NoError(t, errors.Join(await.Together(2, func(i int) error {
				return inTx(ctx, func(ctx context.Context, tx *sql.Tx) error {
					return a.locker.Do(ctx, fmt.Sprint("first ", i), func(ctx context.Context) error {
						bothHaveOne.join(ctx)
						return a.locker.Do(ctx, fmt.Sprint("second ", i), func(ctx context.Context) error { return note(ctx, tx, name) }, second)
					})
				})
			})()...), name)
			a.requireNotes(t, name, name)
		}
	})
}

func TestARunsLocksTakeOneConnectionForEachTTL(t *testing.T) {
	withRoomForTwo(t, []target.Pair{forUpdate, advisory}, func(t *testing.T, a app) {
		require.NoError(t, doTx.on(t, a)(await.Bounded(t), func(ctx context.Context, _ *sql.Tx) error {
			return a.takeWithTTLs(ctx, 0, 60, 90, 60, 90, 60)
		}))
	})
}

func TestRunsWhoseLocksCanNeverFitAreRefused(t *testing.T) {
	withRoomForTwo(t, []target.Pair{forUpdate, advisory}, func(t *testing.T, a app) {
		ctx, inTx, bothHaveOne := await.Bounded(t), doTx.on(t, a), newMeeting(2)
		for _, err := range await.Together(2, func(i int) error {
			return inTx(ctx, func(ctx context.Context, _ *sql.Tx) error {
				return a.locker.Do(ctx, fmt.Sprint("first ", i), func(ctx context.Context) error {
					bothHaveOne.join(ctx)
					return a.takeWithTTLs(ctx, i, 60, 90)
				})
			})
		})() {
			require.ErrorIs(t, err, lock.ErrUnsupported)
		}

		lockers := []*lock.Locker{a.locker, a.Locker(t), a.Locker(t)}
		require.ErrorIs(t, inTx(ctx, func(ctx context.Context, _ *sql.Tx) error {
			for i, locker := range lockers {
				if err := locker.Do(ctx, fmt.Sprint("key ", i), target.Nothing); err != nil {
					return err
				}
			}
			return nil
		}), lock.ErrUnsupported)
	})
}

// The lease around the transaction would keep its connection through every run.
func TestARunInsideALeaseIsRefusedOneMoreConnection(t *testing.T) {
	withRoomForTwo(t, []target.Pair{forUpdate}, func(t *testing.T, a app) {
		ctx, inTx, bothHaveOne := await.Bounded(t), doTx.on(t, a), newMeeting(2)
		errs := await.Together(2, func(i int) error {
			return a.locker.Do(ctx, fmt.Sprint("around ", i), func(ctx context.Context) error {
				bothHaveOne.join(ctx)
				return inTx(ctx, func(ctx context.Context, _ *sql.Tx) error {
					return a.locker.Do(ctx, fmt.Sprint("inside ", i), target.Nothing)
				})
			})
		})()

		require.ErrorIs(t, errors.Join(errs...), lock.ErrUnsupported)
		require.Contains(t, errs, nil)
	})
}

// Either lease fits by itself, so no single wait is long.
func TestARunGivesUpOnRoomThatAHolderKeeps(t *testing.T) {
	withRoomForTwo(t, []target.Pair{forUpdate, advisory}, func(t *testing.T, a app) {
		target.Acquire(t, a.locker, "leader")
		require.ErrorIs(t, doTx.on(t, a)(await.Bounded(t), func(ctx context.Context, _ *sql.Tx) error {
			return a.takeWithTTLs(ctx, 0, 4, 5)
		}), lock.ErrFull)
	})
}
