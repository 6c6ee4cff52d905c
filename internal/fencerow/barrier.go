package fencerow

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
)

// Barrier returns once no earlier transaction that was guarded with key can commit.
// It needs no connection of the application's, all of which may be waiting for that
// transaction's rows. On SQLite the caller's next write sees to it.
func Barrier(ctx context.Context, s *store.Store, key held.Key) error {
	if s.Dialect().Has(dialect.SingleWriter) {
		return nil
	}
	// A frozen one is outwaited without a connection, as there are few of ours.
	k, start := row{Key: key}, time.Now()
	backoff := pause.Backoff{Max: evictInterval}
	for k.Verify() == nil && behindFormerHolder(ctx, s, k) {
		if time.Since(start) > k.TTL {
			if err := evict(ctx, s, k, others); err != nil {
				return err
			}
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
	for {
		err := s.Run(ctx, func(c *store.Conn) error {
			return c.Tx(ctx, barrierIdle, func() error { return Tx{Store: s, Querier: c, Fresh: true}.Take(ctx, []held.Key{key}) })
		})
		if !store.Is(err, store.LockTimeout) {
			return err
		}
	}
}

// EndEarlier is Barrier as a new holder of key, to whom even the transactions of key's own
// lease are a former holder's. It ends the session of one that is still open after patience.
func EndEarlier(ctx context.Context, s *store.Store, key held.Key, patience time.Duration) error {
	key.ID, key.TTL = rand.Text(), patience
	return Barrier(ctx, s, key)
}

// barrierIdle outlasts the check of the lease, which comes between the barrier's statements.
const barrierIdle = 5 * checkWait
