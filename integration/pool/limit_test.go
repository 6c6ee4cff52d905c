package pool

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/txlock"
)

func noResult(context.Context) ([]byte, error) { return nil, nil }

func noResultTx(context.Context, *sql.Tx) ([]byte, error) { return nil, nil }

func request(key string) idempotency.Request { return idempotency.Request{Scope: "test", Key: key} }

func errorOf[T any](_ T, err error) error { return err }

// The pool's size is one that a message would not have by chance.
func TestCallWithNoConnectionToBeHadNamesThePool(t *testing.T) {
	each(t, uniquekey, flavours, 7, func(t *testing.T, a *app) {
		a.Server.LimitConnections(t, a.size)
		txs := a.open(t, a.size)
		a.requireNoConnection(t)

		requests := a.idempotency(t)
		calls := map[string]call{
			"txlock.Do":        func(ctx context.Context) error { return txlock.Do(ctx, a.handle, "txlock", target.NothingIn) },
			"fence.Do":         func(ctx context.Context) error { return fence.Do(ctx, a.handle, target.NothingIn) },
			"idempotency DoTx": func(ctx context.Context) error { return errorOf(requests.DoTx(ctx, request("DoTx"), noResultTx)) },
			"idempotency Do":   func(ctx context.Context) error { return errorOf(requests.Do(ctx, request("Do"), noResult)) },
		}
		for _, strategy := range dburl.Strategies {
			l := a.lockerOf(t, strategy)
			calls["Do with "+strategy] = func(ctx context.Context) error { return l.Do(ctx, strategy, target.Nothing) }
		}

		// fence.Do needs a lease, and this pool can give none.
		held := acquire(t, a.other.Locker(t), "fence").Context()
		ctx, cancel := context.WithTimeout(held, 15*time.Second)
		defer cancel()
		results := map[string]<-chan error{}
		for name, do := range calls {
			results[name] = await.Go(func() error { return do(ctx) })
		}
		for name, result := range results {
			if err := await.Value(t, result); assert.ErrorIs(t, err, lock.ErrUnavailable, name) {
				assert.Regexp(t, fmt.Sprintf(`\bpool\b.*\b%d\b|\b%[1]d\b.*\bpool\b`, a.size), err.Error(), name)
			}
		}
		require.NoError(t, ctx.Err(), "the calls did not give up by themselves")

		for _, tx := range txs {
			require.NoError(t, tx.commit())
		}
		for name, do := range calls {
			require.NoError(t, await.Value(t, await.Go(func() error { return do(held) })), "%s, once the pool has room", name)
		}
	})
}

// lastTransaction returns a transaction beside which the app, which holds one
// lease, can get no connection until relent is called. uniquekey's lease outlives
// its session, so there even the connection that renews it is taken away.
func lastTransaction(t *testing.T, a *app) (tx *transaction, relent func()) {
	txs := a.open(t, a.size)
	a.Server.LimitConnections(t, 1)
	if a.Strategy == "uniquekey" {
		a.endSessions(t, a.sessions(t, txs...))
	}
	a.requireNoConnection(t)
	return txs[0], func() {
		a.Server.LimitConnections(t, roomy)
		for _, tx := range txs {
			_ = tx.rollback()
		}
	}
}

// roomy is a limit that no test reaches. It has MySQL count the connections.
const roomy = 100

func TestGuardNeedsNoSecondConnection(t *testing.T) {
	for name, opts := range map[string][]lock.Option{"exclusive": nil, "shared": {lock.Shared()}} {
		t.Run(name, func(t *testing.T) {
			each(t, dburl.Strategies, []flavour{onPgx, onPgxpool, onMySQL}, 4, func(t *testing.T, a *app) {
				a.Server.LimitConnections(t, roomy)
				lease := acquire(t, a.locker(t), "key", opts...)
				tx, relent := lastTransaction(t, a)
				defer relent()
				require.NoError(t, fence.Guard(lease.Context(), a.handle, tx.Tx))
				require.NoError(t, tx.commit())
			})
		})
	}
}

func TestDoInNeedsNoSecondConnection(t *testing.T) {
	each(t, uniquekey, []flavour{onPgx, onPgxpool, onMySQL}, 4, func(t *testing.T, a *app) {
		a.Server.LimitConnections(t, roomy)
		requests := a.idempotency(t)
		ctx := acquire(t, a.locker(t), "key").Context()
		tx, relent := lastTransaction(t, a)
		defer relent()
		_, err := requests.DoIn(ctx, tx.Tx, request("key"), func(ctx context.Context) ([]byte, error) {
			return []byte("first"), fence.Guard(ctx, a.handle, tx.Tx)
		})
		require.NoError(t, err)
		require.NoError(t, tx.commit())

		relent()
		again, err := requests.DoTx(await.Bounded(t), request("key"), noResultTx)
		require.NoError(t, err)
		require.Equal(t, "first", string(again.Value))
	})
}

func TestCompleteNeedsNoSecondConnection(t *testing.T) {
	each(t, uniquekey, []flavour{onPgx, onPgxpool, onMySQL}, 4, func(t *testing.T, a *app) {
		a.Server.LimitConnections(t, roomy)
		s, err := scheduler.New(a.handle, a.locker(t), scheduler.WithLogger(target.Logger(t)))
		require.NoError(t, err)
		running, finish := make(chan context.Context), make(chan struct{})
		job, err := s.Wrap("job", "@every 1s", func(ctx context.Context, _ scheduler.Run) error {
			running <- ctx
			select {
			case <-finish:
			case <-t.Context().Done():
			}
			return nil
		}, scheduler.Transactional())
		require.NoError(t, err)
		tick := job.Next(time.Now())
		result := await.Go(func() error { return job.RunTick(t.Context(), tick) })

		ctx := await.Value(t, running)
		tx, relent := lastTransaction(t, a)
		defer relent()
		require.NoError(t, scheduler.Complete(ctx, tx.Tx))
		require.NoError(t, tx.commit())

		relent()
		close(finish)
		require.NoError(t, await.Value(t, result))
		history, err := s.History(await.Bounded(t), scheduler.Query{Job: "job"})
		require.NoError(t, err)
		history = slices.DeleteFunc(history, func(r scheduler.Record) bool { return r.Tick.After(tick) }) // skipped, if the run was long
		require.Len(t, history, 1)
		require.Equal(t, scheduler.Succeeded, history[0].Outcome)
	})
}
