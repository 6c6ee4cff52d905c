package store

import (
	"context"
	"database/sql"
	"time"

	"github.com/sqllock/sqllock/internal/admit"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keyed"
)

const (
	// stalledCount is how long no transaction may end before one more is admitted.
	stalledCount = 5 * time.Second
	// defaultWork lets several instances fit a server's default of 100 connections.
	defaultWork = 10
)

// Queues are where the transactions that we begin on one pool wait for their turn.
type Queues struct {
	// Transactions leaves a connection of the pool free, for what they wait for.
	Transactions admit.Count
	// Work is the smaller part of that count which jobs and tasks share.
	Work admit.Count
	// Rows lets one call at a time wait in the server for a key's fence row.
	Rows keyed.Mutex[FenceRow]
	// Wanted has the keys that calls are taking before they begin again.
	Wanted keyed.Tally[string]
}

// A FenceRow names a key's row.
type FenceRow struct{ Schema, Key string }

// Queues returns the pool's queues.
func (s *Store) Queues() *Queues { return &s.pool.queues }

func (q *Queues) init(usage func() (size, inUse int)) {
	q.Transactions.Stall = stalledCount
	q.Transactions.Limit = func() int {
		if size, _ := usage(); size > 2 {
			return size - 1
		}
		return 0
	}
	q.Work.Limit = func() int {
		if size, _ := usage(); size > 0 {
			return max((size-1)*3/4, 1)
		}
		return defaultWork
	}
}

// A Tx is a transaction of package txn, as the packages beneath that one see it.
type Tx interface {
	Store() *Store
	SQL() *sql.Tx
	// Open reports whether it has begun, and can still commit.
	Open() bool
	// HoldsTxlock reports whether it has a txlock on a key in the tables of s.
	HoldsTxlock(ctx context.Context, s *Store, key string) bool
	// Bypass calls reach, if it is open, to find a way to the driver's own
	// transaction. database/sql would roll back beside a statement that it does not
	// know of, so from then on a cancellation calls the function that reach returns,
	// which must close the socket.
	Bypass(reach func(*sql.Tx, Batching) (abort func()))
}

// TxAround returns the innermost transaction around ctx, or nil, as held.TransactionOf does.
func TxAround(ctx context.Context) (tx Tx, outside bool) {
	found, outside := held.TransactionOf(ctx)
	tx, _ = found.(Tx)
	return tx, outside
}
