package transactions

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/txlock"
)

// A leaseCall runs fn under a lease on key, and gives the lease up.
type leaseCall func(ctx context.Context, l *lock.Locker, key string, fn func(context.Context) error) error

var leaseCalls = map[string]leaseCall{
	"Do": func(ctx context.Context, l *lock.Locker, key string, fn func(context.Context) error) error {
		return l.Do(ctx, key, fn)
	},
	"TryDo": func(ctx context.Context, l *lock.Locker, key string, fn func(context.Context) error) error {
		return l.TryDo(ctx, key, fn)
	},
	"Shared": func(ctx context.Context, l *lock.Locker, key string, fn func(context.Context) error) error {
		return l.Do(ctx, key, fn, lock.Shared())
	},
	"DoAll": func(ctx context.Context, l *lock.Locker, key string, fn func(context.Context) error) error {
		return l.DoAll(ctx, []string{key + "/other", key}, fn)
	},
	"Acquire": func(ctx context.Context, l *lock.Locker, key string, fn func(context.Context) error) error {
		lease, err := l.Acquire(ctx, key)
		if err != nil {
			return err
		}
		return errors.Join(fn(lease.Context()), lease.Release(ctx))
	},
}

func TestLeaseIsKeptUntilTheTransactionEnds(t *testing.T) {
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		a, other := withTables(t, tg), newApp(t, tg)
		eachHost(t, a, hostsFor(tg), func(t *testing.T, run runner) {
			for _, result := range []error{nil, errWork} {
				a.MustExec(t, "UPDATE wallet SET debits = 0")
				outside, want := await.Bounded(t), len(leaseCalls)
				if result != nil {
					want = 0
				}
				var successors []<-chan error
				require.ErrorIs(t, run(outside, func(ctx context.Context, tx *sql.Tx) error {
					for name, call := range leaseCalls {
						if err := call(ctx, a.locker, name, func(ctx context.Context) error { return debit(ctx, tx) }); err != nil {
							return fmt.Errorf("%s: %w", name, err)
						}
						if tg.Kind != target.SQLite { // There a try would wait for this transaction's write lock.
							assert.ErrorIs(t, other.locker.TryDo(outside, name, target.Nothing), lock.ErrBusy, name)
							assert.ErrorIs(t, a.locker.TryDo(outside, name, target.Nothing), lock.ErrBusy, name)
						}
						successors = append(successors, await.Go(func() error {
							return other.locker.Do(outside, name, func(ctx context.Context) error {
								var seen int // It reads without a guard.
								err := other.QueryRowContext(ctx, readDebits).Scan(&seen)
								assert.Equal(t, want, seen, name)
								return err
							})
						}))
					}
					return result
				}), result)
				for _, successor := range successors {
					require.NoError(t, await.Value(t, successor))
				}
			}
		})
	})
}

func TestKeptLeaseIsReleasedAfterAPanic(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a, other := withTables(t, tg), newApp(t, tg)
		eachHost(t, a, []host{txlockDo, fenceDo, doTx, txMiddleware}, func(t *testing.T, run runner) {
			require.Panics(t, func() {
				_ = run(await.Bounded(t), func(ctx context.Context, _ *sql.Tx) error {
					return a.locker.Do(ctx, key, func(context.Context) error { panic(errWork) })
				})
			})
			require.NoError(t, other.locker.Do(await.Bounded(t), key, target.Nothing))
		})
	})
}

func TestLeaseInOurTransactionIsGuarded(t *testing.T) {
	target.Each(t, target.Pairs(withSessions...), func(t *testing.T, tg target.Target) {
		a, other := withTables(t, tg), newApp(t, tg)
		eachHost(t, a, hostsFor(tg), func(t *testing.T, run runner) {
			for name, call := range leaseCalls {
				if name == "TryDo" {
					continue
				}
				a.MustExec(t, "UPDATE wallet SET debits = 0")
				ctx, holder := await.Bounded(t), other.locked(t, key)
				require.NoError(t, debit(ctx, holder))
				done := await.Go(func() error {
					return run(ctx, func(ctx context.Context, tx *sql.Tx) error {
						return call(ctx, a.locker, key, func(ctx context.Context) error { return debit(ctx, tx) })
					})
				})
				other.awaitBlocked(t)
				require.NoError(t, holder.Commit())
				require.NoError(t, await.Value(t, done), name)
				a.requireDebits(t, 2)
			}
		})
	})
}

func TestTryDoIsBusyWhileATxlockHoldsTheKey(t *testing.T) {
	target.Each(t, target.Pairs(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		a, other := withTables(t, tg), newApp(t, tg)
		other.locked(t, key)
		require.NoError(t, doTx.on(t, a)(await.Bounded(t), func(ctx context.Context, tx *sql.Tx) error {
			for _, opts := range [][]lock.Option{nil, {lock.Shared()}} {
				require.ErrorIs(t, a.locker.TryDo(ctx, key, func(ctx context.Context) error { return note(ctx, tx, "ran") }, opts...), lock.ErrBusy)
			}
			return note(ctx, tx, "still usable")
		}))
		a.requireNotes(t, "still usable")
		require.NoError(t, other.locker.Do(await.Bounded(t), key, target.Nothing), "the failed try has left no lease behind")
	})
}

func TestTransactionTakesItsKeyAgain(t *testing.T) {
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		const goroutines = 4
		a := withTables(t, tg)
		eachHost(t, a, hostsFor(tg), func(t *testing.T, run runner) {
			a.MustExec(t, "UPDATE wallet SET debits = 0")
			require.NoError(t, run(await.Bounded(t), func(ctx context.Context, tx *sql.Tx) error {
				// They share no lease's context, so they still take turns.
				var inside atomic.Int32
				work := func(ctx context.Context) error {
					assert.EqualValues(t, 1, inside.Add(1), "holders at once")
					defer inside.Add(-1)
					return debit(ctx, tx)
				}
				errs := await.Together(goroutines, func(int) error { return a.locker.Do(ctx, key, work) })()
				for _, call := range leaseCalls {
					errs = append(errs, call(ctx, a.locker, key, work))
				}
				return errors.Join(append(errs, txlock.Lock(ctx, a.Handle, tx, key))...)
			}))
			a.requireDebits(t, goroutines+len(leaseCalls))
		})
	})
}

func TestLeaseOnTheKeyOfItsOwnTxlock(t *testing.T) {
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, key, func(ctx context.Context, tx *sql.Tx) error {
			return a.locker.Do(ctx, key, func(ctx context.Context) error { return debit(ctx, tx) })
		}))
		require.NoError(t, a.locker.Do(await.Bounded(t), key, func(ctx context.Context) error { return txlock.Do(ctx, a.Handle, key, debit) }))
		a.requireDebits(t, 2)
	})
}

func TestOppositeOrdersDoNotHang(t *testing.T) {
	target.Each(t, target.Pairs(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		apps := []app{withTables(t, tg), newApp(t, tg)}
		cross := func(h host, second app) []error {
			ctx, bothKeepAKey := await.Bounded(t), newMeeting(2)
			apps := []app{apps[0], second}
			runners := []runner{h.on(t, apps[0]), h.on(t, apps[1])}
			return await.Together(2, func(i int) error {
				keys, l := []string{"a", "b"}, apps[i].locker
				return runners[i](ctx, func(ctx context.Context, tx *sql.Tx) error {
					if err := l.Do(ctx, keys[i], target.Nothing); err != nil {
						return err
					}
					bothKeepAKey.join(ctx)
					return l.Do(ctx, keys[1-i], func(ctx context.Context) error { return debit(ctx, tx) })
				})
			})()

		}
		require.NoError(t, errors.Join(cross(doTx, apps[0])...))
		apps[0].requireDebits(t, 2)

		// Between two lockers, forupdate's wait is one that the database may end as a deadlock.
		require.NoError(t, errors.Join(cross(txlockDo, apps[1])...))
		apps[0].requireDebits(t, 4)
	})
}

func TestPermitsAreNotKept(t *testing.T) {
	target.Each(t, target.Pairs(withSessions...), func(t *testing.T, tg target.Target) {
		a, other := withTables(t, tg), newApp(t, tg)
		require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, "outer", func(ctx context.Context, _ *sql.Tx) error {
			require.NoError(t, a.locker.Do(ctx, key, target.Nothing, lock.WithPermits(2)))
			other.acquire(t, key, lock.WithPermits(2))
			other.acquire(t, key, lock.WithPermits(2))
			return nil
		}))
	})
}

func TestLossOfAKeptLeaseRollsBack(t *testing.T) {
	target.Each(t, target.Pairs(withSessions...), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		for _, h := range hostsFor(tg) {
			outside := await.Bounded(t)
			err := h.on(t, a)(outside, func(ctx context.Context, tx *sql.Tx) error {
				if err := a.locker.Do(ctx, h.name, func(ctx context.Context) error { return debit(ctx, tx) }, lock.WithTTL(2*time.Second)); err != nil {
					return err
				}
				// Entering the lease again gives a context that tells of the loss.
				watch, err := a.locker.Acquire(ctx, h.name)
				if err != nil {
					return err
				}
				await.Until(t, "the holder is evicted", func() bool {
					evicted, err := admin.Release(outside, a.Handle, admin.Eviction{Key: h.name, Force: true})
					return assert.NoError(t, err) && len(evicted) > 0
				})
				<-watch.Context().Done()
				assert.ErrorIs(t, watch.Release(ctx), lock.ErrLost)
				return nil // The work ignores the loss.
			})
			if h.name == txMiddleware.name || h.name == addTx.name { // They give a status or an outcome.
				require.Error(t, err, h.name)
			} else {
				require.ErrorIs(t, err, lock.ErrLost, h.name)
			}
			a.requireDebits(t, 0)
		}
	})
}

// The transaction holds SQLite's only write lock, so the holder could never release.
func TestALimitedWaitIsBusyAtOnceOnSQLite(t *testing.T) {
	target.Each(t, target.Databases(target.SQLite), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		newApp(t, tg).acquire(t, "another process")
		a.acquire(t, "this process")
		a.acquire(t, "read", lock.Shared())
		eachHost(t, a, hostsFor(tg), func(t *testing.T, run runner) {
			require.NoError(t, run(await.Bounded(t), func(ctx context.Context, tx *sql.Tx) error {
				for _, key := range []string{"another process", "this process", "read"} {
					assert.ErrorIs(t, a.locker.Do(ctx, key, target.Nothing, lock.WithWait(time.Hour)), lock.ErrBusy, key)
				}
				return a.locker.Do(ctx, "read", func(ctx context.Context) error { return note(ctx, tx, "beside a reader") }, lock.Shared())
			}))
			a.requireNotes(t, "beside a reader")
		})
	})
}
