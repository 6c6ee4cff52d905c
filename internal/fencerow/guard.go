package fencerow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

// checkWait is how long a guard on InnoDB waits for the lease's own connection
// before it reads the lease in the transaction.
const checkWait = pause.Slow

// A storedLease is a grant that is a row, which a transaction can read for itself.
type storedLease interface {
	StoredIn(s *store.Store) bool
	IsIn(ctx context.Context, s *store.Store) (bool, error)
	HeldIn(ctx context.Context, tx store.Querier) (bool, error)
}

// KeysOf returns the keys of every lease in ctx, if they can guard a transaction.
func KeysOf(ctx context.Context) ([]held.Key, error) {
	lease := held.LeaseOf(ctx)
	if lease == nil {
		return nil, errors.New("sqllock: a guard needs the context of a lock, and this one holds none")
	}
	all := lease.Keys()
	if all[0].Permit {
		return nil, fmt.Errorf("%w: a permit excludes nobody, so it cannot guard a transaction", driver.ErrUnsupported)
	}
	return all, nil
}

// Take locks the keys' rows, and then checks that their leases are held. Once a row is
// ours, a successor that appears after the check has to wait for this transaction. A
// txlock's row carries no holder's label, so no guard takes it for a former holder's.
func (t Tx) Take(ctx context.Context, all []held.Key) error {
	if len(all) == 0 {
		return nil
	}
	err := verify(all)
	if err == nil {
		err = t.take(ctx, all)
	}
	return cmp.Or(verify(all), err) // a loss, not the cancellation that it caused
}

func verify(all []held.Key) error {
	for _, k := range all {
		if !k.Leased() {
			continue
		}
		if err := k.Verify(); err != nil {
			return err
		}
	}
	return nil
}

func (t Tx) take(ctx context.Context, all []held.Key) error {
	rows := rowsOf(all)
	own, err := t.findOwnLeases(ctx, rows, all)
	if err != nil {
		return err
	}
	if err := t.shareLabel(ctx, rows); err != nil {
		return err
	}
	if err := t.lockAll(ctx, rows); err != nil {
		return err
	}
	if err := verify(own); err != nil {
		return err
	}
	checked := map[string]bool{} // a lease that is re-entered is listed twice
	for _, k := range all {
		if !k.Leased() || checked[k.ID] {
			continue
		}
		if err := t.check(ctx, k); err != nil {
			return err
		}
		checked[k.ID] = true
	}
	return nil
}

// rowsOf returns each key's row, once for its leases and once for a txlock, in the one
// order that all transactions lock them in.
func rowsOf(all []held.Key) []row {
	rows := make([]row, 0, len(all))
	for _, k := range slices.Backward(all) {
		if !k.Permit {
			rows = append(rows, row{Key: k, seizes: !k.Leased()})
		}
	}
	// A key held through two lockers is written as its outermost holder. Under two
	// ids, transactions of one context would take each other for former holders.
	slices.SortStableFunc(rows, func(a, b row) int {
		return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(b.strength(), a.strength()))
	})
	rows = slices.CompactFunc(rows, func(a, b row) bool { return a.Name == b.Name && a.seizes == b.seizes })
	for i := 1; i < len(rows); i++ {
		rows[i].guarded = rows[i].seizes && rows[i-1].Name == rows[i].Name
	}
	return rows
}

// strength says which of two claims on a row comes first.
func (r row) strength() int {
	switch {
	case r.Shared:
		return 0
	case !r.Leased():
		return 1
	}
	return 2
}

// check reads a lease that is in this database through the transaction. That can
// only confirm it: a snapshot may be older than the lease, or than its renewal.
func (t Tx) check(ctx context.Context, k held.Key) error {
	lease, ok := k.Grant.(storedLease)
	if !ok || !lease.StoredIn(t.Store) {
		return k.Check(ctx)
	}
	// Under SERIALIZABLE, which a session cannot detect, InnoDB's read would lock
	// the row and stop the lease's renewal. So there it is the second resort.
	if t.Store.Dialect().Has(dialect.ReadsMayLock) {
		brief, cancel := context.WithTimeout(ctx, checkWait)
		defer cancel()
		if err := k.Check(brief); err == nil || errors.Is(err, driver.ErrLost) {
			return err
		}
	}
	if confirmed, err := lease.HeldIn(ctx, t); confirmed || err != nil {
		return err
	}
	return k.Check(ctx)
}
