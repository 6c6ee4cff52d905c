package sqllock

import (
	"context"
	"database/sql"

	"github.com/sqllock/sqllock/internal/txn"
)

// TxFrom returns the innermost transaction that sqllock began around ctx: that of LockTx, Tx,
// RunOnce, an idempotent DoTx or TxMiddleware, AddTx or HandleTx. For a pgx.Tx, use pgdb.TxFrom.
func TxFrom(ctx context.Context) (*sql.Tx, bool) { return txn.From(ctx, "") }

// Outside returns a context for work that commits by itself, although it is done inside
// a transaction that sqllock began. Calls with it do not join that transaction, and one
// that begins another may take the pool's last connection.
//
// Such work stays if the transaction rolls back. So from then on the transaction does
// not start again to wait for a key: it waits for one TTL, and then fails. DoTx and
// TxMiddleware do not start again after a conflict either. Call Outside before any
// effect that they must not repeat. If the run has already lost a race, and another
// is to follow, the context is returned cancelled.
func Outside(ctx context.Context) context.Context { return txn.Outside(ctx) }
