package settings

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/tasks"
)

// smallPackets needs a server whose max_allowed_packet is 1 MB.
func smallPackets(t *testing.T, tg target.Target) {
	t.Run("enqueue", func(t *testing.T) { enqueueTogether(t, tg) })
	t.Run("long task keys", func(t *testing.T) { longTaskKeys(t, tg) })
	t.Run("long lock keys", func(t *testing.T) { longLockKeys(t, tg) })
}

func longKey(i int) string { return fmt.Sprintf("%01024d", i) }

func enqueueTogether(t *testing.T, tg target.Target) {
	// Interpolation doubles the length of these payloads.
	ctx, c := t.Context(), withParams(tg, "interpolateParams=true").Connect(t, sqldb.WithoutReaper())
	q, err := tasks.New(c.Handle, c.Locker(t))
	require.NoError(t, err)
	reqs := make([]tasks.Request, 130)
	for i := range reqs {
		reqs[i] = tasks.Request{Kind: "large", Key: fmt.Sprint(i), Payload: make([]byte, 32<<10)}
	}
	var callers errgroup.Group
	var tooLarge error
	for i, req := range reqs[:100] {
		callers.Go(func() error { return q.Enqueue(ctx, req) })
		if i == 50 {
			callers.Go(func() error {
				tooLarge = q.Enqueue(ctx, tasks.Request{Kind: "large", Payload: make([]byte, tasks.MaxPayload)})
				return nil
			})
		}
	}
	require.NoError(t, callers.Wait())
	require.ErrorContains(t, tooLarge, "max_allowed_packet")
	require.NoError(t, inTx(ctx, c, func(tx *sql.Tx) error { return q.EnqueueAllIn(ctx, tx, reqs[100:]) }))
	require.NoError(t, workOff(ctx, q, reqs))
}

func longTaskKeys(t *testing.T, tg target.Target) {
	c := tg.Connect(t, sqldb.WithoutReaper())
	q, err := tasks.New(c.Handle, c.Locker(t, lock.WithNamespace(strings.Repeat("n", 128))), tasks.WithWorkers(512))
	require.NoError(t, err)
	reqs := make([]tasks.Request, 512)
	for i := range reqs {
		reqs[i] = tasks.Request{Kind: strings.Repeat("é", 64), Key: longKey(i)}
	}
	require.NoError(t, q.EnqueueAll(t.Context(), reqs))
	require.NoError(t, workOff(t.Context(), q, reqs))
	require.Zero(t, c.Int(t, "SELECT count(*) FROM sqllock_tasks WHERE state NOT IN ('lock', 'resting')"))
}

func longLockKeys(t *testing.T, tg target.Target) {
	const count = 1100 // their keys alone are over 1 MB
	ctx, c := t.Context(), tg.Connect(t, sqldb.WithoutReaper())
	const ttl = 20 * time.Second // taking them all is seconds of work for a busy machine
	l := c.Locker(t, lock.WithTTL(ttl))
	leases := make([]*lock.Lease, count)
	var callers errgroup.Group
	for i := range leases {
		callers.Go(func() (err error) {
			leases[i], err = l.Acquire(ctx, longKey(i))
			return err
		})
	}
	require.NoError(t, callers.Wait())
	await.Until(t, "every lease has been renewed", func() bool {
		return c.Int(t, "SELECT count(*) FROM sqllock_locks WHERE expire_time > acquire_time + ? AND LENGTH(lock_key) = 1024", ttl.Microseconds()) == count
	})
	for _, lease := range leases {
		callers.Go(func() error { return errors.Join(context.Cause(lease.Context()), lease.Release(ctx)) })
	}
	require.NoError(t, callers.Wait())
}
