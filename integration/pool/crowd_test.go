package pool

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/election"
	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
)

// crowded elects a leader, and has n holders each begin a transaction, which
// fills the pool. It then calls disturb with the sessions that their leases
// depend on. Every holder must go on to guard and commit, and the leader to lead.
func crowded(t *testing.T, a *app, n int, disturb func(l *lock.Locker, sessions []int64)) {
	l := a.locker(t)
	bystander := a.bystander(t, l)
	leader, err := election.New(a.handle, l, "leader")
	require.NoError(t, err)
	term, err := leader.Campaign(t.Context())
	require.NoError(t, err)
	defer func() { _ = leader.Resign(context.Background()) }()

	var mu sync.Mutex
	var begun []*transaction
	holding, begin, guard := make(chan struct{}, n), make(chan struct{}), make(chan struct{})
	pass := func(ctx context.Context, gate <-chan struct{}) {
		select {
		case <-gate:
		case <-ctx.Done():
		}
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*await.Patience)
	wait := sync.OnceValue(await.All(n, func(i int) error {
		return l.Do(ctx, fmt.Sprint("key", i), func(ctx context.Context) error {
			holding <- struct{}{}
			pass(ctx, begin)
			tx, err := a.begin(ctx)
			if err != nil {
				return err
			}
			defer func() { _ = tx.rollback() }()
			mu.Lock()
			begun = append(begun, tx)
			mu.Unlock()
			pass(ctx, guard)
			if err := fence.Guard(ctx, a.handle, tx.Tx); err != nil {
				return err
			}
			return tx.commit()
		})
	}))
	defer func() { cancel(); _ = wait() }()

	for range n {
		await.Value(t, holding)
	}
	close(begin)
	var sessions []int64
	await.Until(t, "the transactions have the whole pool", func() bool {
		mu.Lock()
		txs := slices.Clone(begun)
		mu.Unlock()
		sessions = a.sessions(t, txs...)
		return len(txs) == a.size
	})
	disturb(l, sessions)
	close(guard)

	require.NoError(t, wait())
	require.NoError(t, bystander.Release(t.Context()))
	require.NoError(t, context.Cause(term))
	require.NoError(t, leader.IsLeader(await.Bounded(t)))
}

// The strategies are those that can hold more keys than the pool has connections.
func TestCancelledReaderCostsTheCrowdNothing(t *testing.T) {
	each(t, []string{"uniquekey", "advisory"}, []flavour{onPgx, onPgxpool, onMySQL}, 4, func(t *testing.T, a *app) {
		crowded(t, a, 20, func(l *lock.Locker, _ []int64) {
			a.network.Delay(5 * time.Millisecond)
			defer a.network.Heal()
			hangUp(t, 10, func(n int) call {
				return func(ctx context.Context) error {
					return l.Do(ctx, fmt.Sprint("read", n), target.Nothing, lock.Shared())
				}
			})
		})
	})
}

// Only uniquekey's leases outlive a session.
func TestEndedSessionCostsTheCrowdNothing(t *testing.T) {
	each(t, uniquekey, flavours, 10, func(t *testing.T, a *app) {
		crowded(t, a, 100, func(_ *lock.Locker, sessions []int64) { a.endSessions(t, sessions) })
	})
}
