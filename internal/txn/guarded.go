package txn

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

// Options are what a caller may choose for Guarded.
type Options struct{ Isolation sql.IsolationLevel }

// Guarded is Do for a transaction that leases guard, of which there may be none.
func Guarded[O ~func(*Options)](ctx context.Context, s *store.Store, leases []held.Key, fn func(context.Context, *sql.Tx) error, opts []O) error {
	var chosen Options
	for _, o := range opts {
		o(&chosen)
	}
	err := Call{Store: s, Kind: Fence, Isolation: chosen.Isolation, Keys: leases, Func: fn}.Do(ctx)
	if err == nil || errors.Is(err, driver.ErrLost) || ctx.Err() == nil {
		return err
	}
	for _, k := range leases { // a loss explains the cancellation that it caused
		if lost := k.Verify(); lost != nil {
			return fmt.Errorf("%w; the transaction failed with: %w", lost, err)
		}
	}
	return err
}
