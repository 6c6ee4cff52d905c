package pool

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/election"
	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/txlock"
)

// A publicCall prepares a call on a key that has not been used.
type publicCall func(t *testing.T, key string) call

// expecting turns the error that a call is bound to return into a success.
func expecting(want, err error) error {
	if errors.Is(err, want) {
		return nil
	}
	return fmt.Errorf("want %w, got %w", want, err)
}

// lockCalls lists the calls that depend on the strategy.
func lockCalls(a *app, l, rival *lock.Locker) map[string]publicCall {
	do := func(opts ...lock.Option) publicCall {
		return func(_ *testing.T, key string) call {
			return func(ctx context.Context) error { return l.Do(ctx, key, target.Nothing, opts...) }
		}
	}
	// holding cancels only fn, and not the lease that it is called under.
	holding := func(fn func(context.Context, *lock.Lease) error, opts ...lock.Option) publicCall {
		return func(t *testing.T, key string) call {
			lease := acquire(t, l, key, opts...)
			return func(ctx context.Context) error {
				held, cancel := context.WithCancel(lease.Context())
				defer cancel()
				defer context.AfterFunc(ctx, cancel)()
				return errors.Join(fn(held, lease), lease.Release(ctx))
			}
		}
	}
	guard := func(ctx context.Context, _ *lock.Lease) error {
		tx, err := a.begin(context.WithoutCancel(ctx))
		if err != nil {
			return err
		}
		defer func() { _ = tx.rollback() }()
		return fence.Guard(ctx, a.handle, tx.Tx)
	}
	return map[string]publicCall{
		"Do":          do(),
		"Shared":      do(lock.Shared()),
		"Fair":        do(lock.Fair()),
		"WithPermits": do(lock.WithPermits(3)),
		"TryDo": func(_ *testing.T, key string) call {
			return func(ctx context.Context) error { return l.TryDo(ctx, key, target.Nothing) }
		},
		"DoAll": func(_ *testing.T, key string) call {
			return func(ctx context.Context) error { return l.DoAll(ctx, []string{key + "a", key + "b"}, target.Nothing) }
		},
		"Do on a busy key": func(t *testing.T, key string) call {
			acquire(t, rival, key)
			return func(ctx context.Context) error {
				return expecting(lock.ErrBusy, l.Do(ctx, key, target.Nothing, lock.WithWait(50*time.Millisecond)))
			}
		},
		"Token":          holding(func(ctx context.Context, lease *lock.Lease) error { return errorOf(lease.Token(ctx)) }),
		"Guard":          holding(guard),
		"reader's Guard": holding(guard, lock.Shared()),
		"fence.Do":       holding(func(ctx context.Context, _ *lock.Lease) error { return fence.Do(ctx, a.handle, target.NothingIn) }),
	}
}

// handleCalls lists the calls that are the same for every strategy.
func handleCalls(a *app, l *lock.Locker, requests *idempotency.Guard) map[string]publicCall {
	return map[string]publicCall{
		"txlock.Do": func(_ *testing.T, key string) call {
			return func(ctx context.Context) error { return txlock.Do(ctx, a.handle, key, target.NothingIn) }
		},
		"election Leader": func(t *testing.T, key string) call {
			e, err := election.New(a.handle, l, key)
			require.NoError(t, err)
			return func(ctx context.Context) error { return expecting(election.ErrNoLeader, errorOf(e.Leader(ctx))) }
		},
		"idempotency Do": func(_ *testing.T, key string) call {
			return func(ctx context.Context) error { return errorOf(requests.Do(ctx, request(key), noResult)) }
		},
		"idempotency DoTx": func(_ *testing.T, key string) call {
			return func(ctx context.Context) error { return errorOf(requests.DoTx(ctx, request(key), noResultTx)) }
		},
		"idempotency Settle": func(t *testing.T, key string) call {
			failure, r := errors.New("no answer"), request(key)
			_, err := requests.Do(await.Bounded(t), r, func(context.Context) ([]byte, error) { return nil, failure })
			require.ErrorIs(t, err, failure)
			return func(ctx context.Context) error { return requests.Settle(ctx, r.Scope, r.Key, nil) }
		},
		"admin Locks": func(*testing.T, string) call {
			return func(ctx context.Context) error { return errorOf(admin.Locks(ctx, a.handle)) }
		},
	}
}

// ownSessions returns the sessions that the application cannot borrow.
func ownSessions(t *testing.T, a *app) (ids []int64) {
	txs := a.open(t, a.size)
	ids = a.sessions(t, txs...)
	for _, tx := range txs {
		require.NoError(t, tx.commit())
	}
	return ids
}

func TestCancellationClosesNoConnectionThatOthersNeed(t *testing.T) {
	each(t, dburl.Strategies, []flavour{onPgx, onPgxpool, onMySQL}, 4, func(t *testing.T, a *app) {
		l, rival := a.locker(t), a.other.Locker(t)
		bystander := a.bystander(t, l)
		calls := lockCalls(a, l, rival)
		if a.Strategy == "uniquekey" {
			maps.Copy(calls, handleCalls(a, l, a.idempotency(t)))
		}

		a.network.Delay(time.Millisecond)
		for _, name := range slices.Sorted(maps.Keys(calls)) {
			t.Run(name, func(t *testing.T) {
				// One holds the bystander's lock or signal, and one runs short statements. Any
				// others may be closed for being idle.
				var before []int64
				check := func() {
					require.NoError(t, context.Cause(bystander.Context()))
					now := ownSessions(t, a)
					left := slices.DeleteFunc(slices.Clone(before), func(id int64) bool { return !slices.Contains(now, id) })
					if name != "admin Locks" { // which may run for long, and so is stopped at once
						require.GreaterOrEqual(t, len(left), min(len(before), 2), "a connection that the bystander depends on was closed")
					}
					before = now
				}
				hangUp(t, 8, func(n int) call {
					check()
					return calls[name](t, fmt.Sprint(name, n))
				})
				check()
			})
		}
		require.ErrorIs(t, rival.TryDo(t.Context(), "bystander", target.Nothing), lock.ErrBusy)
		require.NoError(t, bystander.Release(t.Context()))
	})
}
