package transactions

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/txlock"
)

const briefTTL = 2 * time.Second

var leaseKinds = map[string][]lock.Option{"exclusive": nil, "reader": {lock.Shared()}, "first permit": {lock.WithPermits(1)}}

func (a app) levels() []sql.IsolationLevel {
	if a.kind == target.SQLite {
		return []sql.IsolationLevel{sql.LevelDefault}
	}
	return []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable}
}

// underLock runs fn as an application does with a transaction of its own.
func (a app) underLock(ctx context.Context, key string, level sql.IsolationLevel, fn txFunc) error {
	for {
		tx, err := a.BeginTx(ctx, &sql.TxOptions{Isolation: level})
		if err != nil {
			return err
		}
		err = txlock.Lock(ctx, a.Handle, tx, key)
		again := errors.Is(err, fence.ErrStaleSnapshot) || a.kind == target.SQLite && errors.Is(err, lock.ErrBusy)
		if err == nil {
			if err = fn(ctx, tx); err == nil {
				return tx.Commit()
			}
		}
		if _ = tx.Rollback(); !again {
			return err
		}
	}
}

// awaitWaiter returns once a writer has waited long enough for key to take a ticket.
func (a app) awaitWaiter(t *testing.T, key string) {
	t.Helper()
	query := a.SQL("SELECT count(*) FROM sqllock_locks WHERE lock_key > ? AND lock_key < ? AND expire_time > 0")
	await.Until(t, "a writer waits", func() bool { return a.Int(t, query, []byte(key+"\x00q"), []byte(key+"\x00r")) > 0 })
}

// The holder of the lease reads before its transaction, so the guard alone does not save it.
func TestIncrementsUnderBothKindsAllCount(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		const callers, each = 4, 25
		a, b := withTables(t, tg), newApp(t, tg)
		require.NoError(t, a.locked(t, key).Commit()) // on InnoDB, a rollback of a new key's first row can deadlock its waiters
		ctx, cancel := context.WithTimeout(t.Context(), 4*await.Patience)
		defer cancel()
		var inside atomic.Int32
		alone := func(fn func() error) error {
			assert.EqualValues(t, 1, inside.Add(1), "holders at once")
			defer inside.Add(-1)
			return fn()
		}
		debitAlone := func(ctx context.Context, tx *sql.Tx) error { return alone(func() error { return debit(ctx, tx) }) }
		leased := func(ctx context.Context) error {
			return alone(func() error {
				n := b.Int(t, readDebits)
				return fence.Do(ctx, b.Handle, func(ctx context.Context, tx *sql.Tx) error {
					_, err := tx.ExecContext(ctx, fmt.Sprintf("UPDATE wallet SET debits = %d WHERE id = 1", n+1))
					return err
				})
			})
		}
		require.NoError(t, errors.Join(await.Together(callers, func(i int) (err error) {
			for n := 0; n < each && err == nil; n++ {
				switch level := a.levels()[n%len(a.levels())]; i {
				case 0:
					err = txlock.Do(ctx, a.Handle, key, debitAlone, txlock.WithIsolation(level))
				case 1:
					err = a.underLock(ctx, key, level, debitAlone)
				default:
					err = b.locker.Do(ctx, key, leased)
				}
			}
			return err
		})()...))
		a.requireDebits(t, callers*each)
	})
}

func TestATxlockWaitsForEveryKindOfLease(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a, holder := newApp(t, tg), newApp(t, tg)
		for key, opts := range leaseKinds {
			calls := map[string]func(txFunc) error{
				"Do": func(fn txFunc) error { return txlock.Do(await.Bounded(t), a.Handle, key, fn) },
				"joined": func(fn txFunc) error {
					return txlock.Do(await.Bounded(t), a.Handle, "outer", func(ctx context.Context, _ *sql.Tx) error { return txlock.Do(ctx, a.Handle, key, fn) })
				},
				"Lock": func(fn txFunc) error { return a.underLock(await.Bounded(t), key, sql.LevelDefault, fn) },
			}
			if tg.Kind == target.SQLite {
				delete(calls, "Lock")
			}
			for name, call := range calls {
				var released atomic.Bool
				lease := holder.acquire(t, key, opts...)
				done := await.Go(func() error {
					return call(func(context.Context, *sql.Tx) error {
						assert.True(t, released.Load(), "%s ran beside %s", name, key)
						return nil
					})
				})
				holder.awaitWaiter(t, key)
				require.NoError(t, fence.Do(holder.acquire(t, "outer").Context(), holder.Handle, target.NothingIn), "the waiter has no other key")
				released.Store(true)
				require.NoError(t, lease.Release(t.Context()))
				require.NoError(t, holder.locker.Close(t.Context()))
				require.NoError(t, await.Value(t, done), "%s after %s", name, key)
				holder.locker = holder.Locker(t)
				require.NoError(t, holder.locker.TryDo(await.Bounded(t), key, target.Nothing), "%s has left nothing behind", name)
			}
		}
	})
}

func TestALeaseWaitsForATxlock(t *testing.T) {
	target.Each(t, target.Databases(withSessions...), func(t *testing.T, tg target.Target) {
		a, other := newApp(t, tg), newApp(t, tg)
		tx := a.locked(t, key)
		for kind, opts := range leaseKinds {
			require.ErrorIs(t, other.locker.TryDo(await.Bounded(t), key, target.Nothing, opts...), lock.ErrBusy, kind)
		}
		require.ErrorIs(t, other.locker.Do(await.Bounded(t), key, target.Nothing, lock.WithWait(2500*time.Millisecond)), lock.ErrBusy)
		require.NoError(t, other.locker.TryDo(await.Bounded(t), key, target.Nothing, lock.WithPermits(2)), "the second permit is free")
		require.NoError(t, tx.Rollback())
		for kind, opts := range leaseKinds {
			require.NoError(t, a.locked(t, key).Rollback())
			require.NoError(t, other.locker.TryDo(await.Bounded(t), key, target.Nothing, opts...), "%s after a rollback", kind)
		}
	})
}

func TestTheMarkerThatReadersLeaveIsNoLease(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a, ctx := newApp(t, tg), await.Bounded(t)
		require.NoError(t, a.locker.Do(ctx, key, target.Nothing, lock.Shared()))
		require.NoError(t, txlock.Do(ctx, a.Handle, key, target.NothingIn))
		require.NoError(t, a.locker.Do(ctx, key, target.Nothing, lock.Shared()))
		require.NoError(t, txlock.TryLock(ctx, a.Handle, a.begin(t, sql.LevelDefault), key))
	})
}

func TestATransactionLeftOpenCostsNoHolderItsLease(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a, other := newApp(t, tg), newApp(t, tg)
		if tg.Kind == target.SQLite {
			other = deferredApp(t, tg)
		}
		var leases []*lock.Lease
		for _, level := range a.levels() {
			tried, own := fmt.Sprint("tried ", level), fmt.Sprint("own ", level)
			leases = append(leases, a.acquire(t, tried, lock.WithTTL(briefTTL)))
			require.ErrorIs(t, txlock.TryLock(await.Bounded(t), other.Handle, other.begin(t, level), tried), lock.ErrBusy)
			if tg.Kind != target.SQLite { // where any writer stops renewal
				lease := a.acquire(t, own, lock.WithTTL(briefTTL))
				require.NoError(t, txlock.Lock(lease.Context(), a.Handle, a.begin(t, level), own))
				leases = append(leases, lease)
			}
		}
		require.NoError(t, fence.Do(leases[0].Context(), a.Handle, target.NothingIn), "the failed try has kept no row")
		time.Sleep(2 * briefTTL)
		for _, lease := range leases {
			require.NoError(t, lease.Release(t.Context()))
		}
	})
}

func TestATryAfterARollbackToASavepointLeavesALeaseAlone(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		a, ctx := newApp(t, tg), await.Bounded(t)
		tx := a.begin(t, sql.LevelReadCommitted)
		_, err := tx.ExecContext(ctx, "SAVEPOINT before_lock")
		require.NoError(t, err)
		require.NoError(t, txlock.Lock(ctx, a.Handle, tx, key))
		_, err = tx.ExecContext(ctx, "ROLLBACK TO SAVEPOINT before_lock")
		require.NoError(t, err)
		lease := newApp(t, tg).acquire(t, key)
		require.ErrorIs(t, txlock.TryLock(ctx, a.Handle, tx, key), lock.ErrBusy)
		require.NoError(t, lease.Release(ctx))
	})
}

// The tries share a statement, which InnoDB keeps waiting for the txlock's row.
func TestTriesThatMeetATxlockLockNoLiveRow(t *testing.T) {
	target.Each(t, target.Databases(servers.MySQL), func(t *testing.T, tg target.Target) {
		a, other := newApp(t, tg), newApp(t, tg)
		locked := strings.Split("uvwxyz", "")
		require.NoError(t, txlock.LockAll(await.Bounded(t), other.Handle, other.begin(t, sql.LevelDefault), locked))
		lease := other.acquire(t, "a", lock.WithTTL(briefTTL))
		a.acquire(t, "own") // a locker that holds nothing would send its first try alone
		for round, key := range locked[:3] {
			first := await.Go(func() error { return a.locker.TryDo(await.Bounded(t), key, target.Nothing) })
			a.awaitBlocked(t)
			for _, err := range await.Together(2, func(i int) error {
				return a.locker.TryDo(await.Bounded(t), []string{"a", locked[round+3]}[i], target.Nothing)
			})() {
				require.ErrorIs(t, err, lock.ErrBusy)
			}
			require.ErrorIs(t, await.Value(t, first), lock.ErrBusy)
		}
		require.NoError(t, lease.Release(t.Context()))
	})
}

func TestReadersThatMeetTxlocksCostNoOtherKeyItsLease(t *testing.T) {
	target.Each(t, target.Databases(servers.MySQL), func(t *testing.T, tg target.Target) {
		a, other := newApp(t, tg), newApp(t, tg)
		a.SetMaxOpenConns(2) // which lends none
		keys := strings.Split("abcdefghijkl", "")
		require.NoError(t, txlock.LockAll(await.Bounded(t), other.Handle, other.begin(t, sql.LevelDefault), keys))
		lease := a.acquire(t, key, lock.WithTTL(briefTTL))
		for _, err := range await.Together(len(keys), func(i int) error { return a.locker.TryDo(await.Bounded(t), keys[i], target.Nothing, lock.Shared()) })() {
			require.ErrorIs(t, err, lock.ErrBusy)
		}
		require.NoError(t, lease.Release(t.Context()))
	})
}

func TestLockAllGivesWayToAHolderThatWantsItsOtherKey(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		a, both := newApp(t, tg), []string{"a", "b"}
		lease := a.acquire(t, "b")
		waiter := await.Go(func() error {
			tx, err := a.BeginTx(t.Context(), nil)
			if err != nil {
				return err
			}
			defer tx.Rollback()
			return txlock.LockAll(t.Context(), a.Handle, tx, both)
		})
		a.awaitWaiter(t, "b")
		ctx, cancel := context.WithTimeout(lease.Context(), 30*time.Second+await.Patience)
		defer cancel()
		require.NoError(t, txlock.Do(ctx, a.Handle, "a", target.NothingIn))
		require.ErrorContains(t, await.Value(t, waiter), `on "b" waited while its caller held "a"`)
	})
}

// Its process may die, and the application's leases may have a short TTL.
func TestATxlockThatWaitsLeavesNoRowThatLastsLong(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		a := newApp(t, tg)
		lease := a.acquire(t, key)
		waiter := await.Go(func() error { return txlock.Do(await.Bounded(t), a.Handle, key, target.NothingIn) })
		a.awaitWaiter(t, key)
		const longest = "SELECT max(expire_time) - (extract(epoch FROM clock_timestamp()) * 1000000)::bigint FROM sqllock_locks WHERE lock_key > $1 AND lock_key < $2"
		require.LessOrEqual(t, a.Int(t, longest, []byte(key+"\x00q"), []byte(key+"\x00r")), briefTTL.Microseconds())
		require.NoError(t, lease.Release(t.Context()))
		require.NoError(t, await.Value(t, waiter))
	})
}

// Only one holder's stay can be part of a circle. A key that changes hands is just busy.
func TestATxlockUnderALeaseOutwaitsALineOfHolders(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		a := newApp(t, tg)
		first, outer := a.acquire(t, "b"), a.acquire(t, "a", lock.WithTTL(briefTTL))
		waiter := await.Go(func() error { return txlock.Do(outer.Context(), a.Handle, "b", target.NothingIn) })
		a.awaitWaiter(t, "b")
		// A key that is passed on is never free, and its row stays young.
		passOn := a.SQL("UPDATE sqllock_locks SET acquire_time = acquire_time + ? WHERE lock_key = ?")
		for start, last := time.Now(), time.Now(); time.Since(start) < briefTTL*3/2; last = time.Now() {
			time.Sleep(briefTTL / 10) // one holder's work
			_, err := a.ExecContext(t.Context(), passOn, 2*time.Since(last).Microseconds(), []byte("b"))
			require.NoError(t, err)
		}
		require.NoError(t, first.Release(t.Context()))
		require.NoError(t, await.Value(t, waiter))

		a.acquire(t, "b")
		require.ErrorContains(t, txlock.Do(outer.Context(), a.Handle, "b", target.NothingIn), `on "b" waited while its caller held "a"`)
	})
}

func TestAHoldersOwnTxlock(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a, secondPool := withTables(t, tg), newApp(t, tg)
		lease := a.acquire(t, key)
		waiter := await.Go(func() error { return txlock.Do(await.Bounded(t), a.Handle, key, debit) })
		a.awaitWaiter(t, key)
		require.NoError(t, txlock.Do(lease.Context(), a.Handle, key, debit), "it goes ahead of a waiter")
		require.NoError(t, txlock.Do(lease.Context(), secondPool.Handle, key, debit))
		require.NoError(t, lease.Release(t.Context()))
		require.NoError(t, await.Value(t, waiter))
		a.requireDebits(t, 3)

		for _, kind := range []string{"reader", "first permit"} {
			require.ErrorIs(t, txlock.Do(a.acquire(t, kind, leaseKinds[kind]...).Context(), a.Handle, kind, debit), lock.ErrUnsupported)
		}
	})
}

func TestEveryKindOfLeaseUnderItsOwnTxlock(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a, runs := newApp(t, tg), 0
		for _, opts := range leaseKinds {
			require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, key, func(ctx context.Context, _ *sql.Tx) error {
				runs++
				return a.locker.TryDo(ctx, key, func(ctx context.Context) error {
					lease, _ := lock.FromContext(ctx)
					_, err := lease.Token(ctx)
					return err
				}, opts...)
			}))
		}
		require.Equal(t, len(leaseKinds), runs)
	})
}

func TestALeaseInAnotherDatabaseIsNotTheCallersOwn(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		a, elsewhere := newApp(t, tg), newApp(t, target.New(t, tg.Pair))
		a.acquire(t, key)
		require.ErrorIs(t, txlock.TryLock(elsewhere.acquire(t, key).Context(), a.Handle, a.begin(t, sql.LevelDefault), key), lock.ErrBusy)
	})
}

func TestATxlockWhoseCallerHoldsAnotherLeaseGivesUp(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a := newApp(t, tg)
		a.acquire(t, "theirs")
		err := a.locker.Do(await.Bounded(t), "mine", func(ctx context.Context) error { return txlock.Do(ctx, a.Handle, "theirs", target.NothingIn) }, lock.WithTTL(briefTTL))
		require.ErrorIs(t, err, lock.ErrBusy)
		require.ErrorContains(t, err, `"mine"`)
		require.ErrorContains(t, err, `"theirs"`)
	})
}

func TestOnAFullPoolOnlyDoWaitsForALease(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a, holder := newApp(t, tg), newApp(t, tg)
		a.SetMaxOpenConns(1)
		lease := holder.acquire(t, key)
		tx := a.begin(t, sql.LevelDefault)
		require.ErrorIs(t, txlock.Lock(await.Bounded(t), a.Handle, tx, key), lock.ErrBusy)
		require.NoError(t, tx.Rollback())

		ctx, hangUp := context.WithCancel(await.Bounded(t))
		gone := await.Go(func() error { return txlock.Do(ctx, a.Handle, key, target.NothingIn) })
		holder.awaitWaiter(t, key)
		require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, "other", target.NothingIn), "the waiter has no connection")
		done := await.Go(func() error { return txlock.Do(await.Bounded(t), a.Handle, key, target.NothingIn) })
		hangUp()
		require.ErrorIs(t, await.Value(t, gone), context.Canceled)
		require.NoError(t, lease.Release(t.Context()))
		require.NoError(t, await.Value(t, done))
	})
}

func TestNeitherKindStarvesTheOther(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		crowd, one := newApp(t, tg), newApp(t, tg)
		require.NoError(t, crowd.locked(t, key).Commit())
		linger := func(context.Context) error { time.Sleep(10 * time.Millisecond); return nil }
		lingerIn := func(err error) txFunc {
			return func(ctx context.Context, _ *sql.Tx) error { return errors.Join(linger(ctx), err) }
		}
		against := func(name string, stream func(context.Context) error, calls ...func(context.Context) error) {
			ctx, stop := context.WithCancel(t.Context())
			flowing := newMeeting(4)
			done := await.Go(func() error {
				return errors.Join(await.Together(3, func(int) error {
					for ctx.Err() == nil {
						if err := stream(t.Context()); err != nil && !errors.Is(err, errWork) {
							return err
						}
						flowing.join(ctx)
					}
					return nil
				})()...)
			})
			flowing.join(await.Bounded(t))
			for i, call := range calls {
				assert.NoError(t, call(await.Bounded(t)), "call %d against %s", i, name)
			}
			stop()
			require.NoError(t, await.Value(t, done), name)
		}
		writer := func(ctx context.Context) error { return one.locker.Do(ctx, key, target.Nothing) }
		reader := func(ctx context.Context) error { return one.locker.Do(ctx, key, target.Nothing, lock.Shared()) }
		txlocks := []func(context.Context) error{func(ctx context.Context) error { return txlock.Do(ctx, one.Handle, key, target.NothingIn) }}
		if tg.Kind != target.SQLite { // which has no queue for its writers
			txlocks = append(txlocks, func(ctx context.Context) error { return one.underLock(ctx, key, sql.LevelDefault, target.NothingIn) })
			against("Do", func(ctx context.Context) error { return txlock.Do(ctx, crowd.Handle, key, lingerIn(nil)) }, writer, reader)
			against("rollbacks", func(ctx context.Context) error { return crowd.underLock(ctx, key, sql.LevelDefault, lingerIn(errWork)) }, writer, reader)
		}
		against("writers", func(ctx context.Context) error { return crowd.locker.Do(ctx, key, linger) }, txlocks...)
		against("permits", func(ctx context.Context) error { return crowd.locker.Do(ctx, key, linger, lock.WithPermits(1)) }, txlocks...)
		against("readers", func(ctx context.Context) error { return crowd.locker.Do(ctx, key, linger, lock.Shared()) }, txlocks...)
	})
}
