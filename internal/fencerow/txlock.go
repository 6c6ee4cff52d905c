package fencerow

// A txlock is a key's fence row, and then its row in sqllock_locks. In that order a
// txlock that waits for a frozen guard keeps no lease from taking over and ending it.
//
// A transaction that goes on must keep neither row of a key that is leased, as the
// holder needs one to write and the other to renew. Postgres gives them up with a
// subtransaction. InnoDB cannot, so there txlocks first queue on a third, the entry row.
// A transaction that can start again then just tries. Any other reserves the key first.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/leases"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

var (
	takeFence     = statement("take_fence", dialect.Functions)
	writeEntering = statement("write_entering", dialect.GapLocks)
	claimEntering = statement("claim_entering", dialect.GapLocks)
)

// ErrLeased is driver.ErrBusy for a txlock that has met a lease.
var ErrLeased = fmt.Errorf("%w by a lease", driver.ErrBusy)

var errOvertaken = fmt.Errorf("a lease got the key as the transaction was locking it: %w", ErrStaleSnapshot)

func entryOf(name string) string { return keys.Child(name, keys.Entry, "") }

// HeldAs returns the uniquekey lease on a key in the tables of s, if one of leases is that.
func HeldAs(ctx context.Context, s *store.Store, name string, leases []held.Key) (lease held.Key, ok bool, err error) {
	for _, k := range leases {
		if stored, is := k.Grant.(storedLease); is && k.Name == name && k.Verify() == nil {
			if ok, err := stored.IsIn(ctx, s); ok || err != nil {
				return k, ok, err
			}
		}
	}
	return held.Key{}, false, nil
}

// findOwnLeases leaves a txlock on a key that the caller holds with only the fence row to lock.
func (t Tx) findOwnLeases(ctx context.Context, rows []row, all []held.Key) (own []held.Key, err error) {
	leases := slices.Concat(all, t.Leases, held.KeysOf(ctx))
	for i, k := range rows {
		if !k.seizes {
			continue
		}
		switch lease, ok, err := HeldAs(ctx, t.Store, k.Name, leases); {
		case err != nil:
			return nil, err
		case ok && !lease.Exclusive():
			return nil, fmt.Errorf("%w: a reader or a permit cannot take a txlock on its own key, as two that tried would wait for each other; release it first", driver.ErrUnsupported)
		case ok:
			rows[i].seizes, own = false, append(own, lease)
		}
	}
	return own, nil
}

// seize takes a txlock. Unless the transaction can start again, it outwaits leases.
func (t Tx) seize(ctx context.Context, k row, unchanged bool) error {
	for {
		err := t.seizeIfFree(ctx, k, unchanged)
		if err == nil {
			t.seized.add(k.Name)
		}
		if !errors.Is(err, ErrLeased) || t.Restarts || t.Store.Dialect().Has(dialect.SingleWriter) {
			return err
		}
		if err := t.outwait(ctx, k.Name); err != nil {
			return err
		}
	}
}

func (t Tx) seizeIfFree(ctx context.Context, k row, unchanged bool) error {
	switch d := t.Store.Dialect(); {
	case d.Has(dialect.Functions):
		return t.await(ctx, k, unchanged)
	case d.Has(dialect.SingleWriter):
		return t.seizeAsWriter(ctx, k)
	}
	var reservedAt time.Time
	if !t.Restarts {
		var err error
		if reservedAt, err = t.reserve(ctx, k.Name); err != nil {
			return err
		}
	}
	if err := t.await(ctx, k, unchanged); err != nil {
		return err
	}
	switch free, err := t.lockLeaseRow(ctx, k.Name, reservedAt); {
	case err != nil || free:
		return err
	case t.Restarts:
		return ErrLeased
	}
	return errOvertaken // it has the fence row, so it may not wait for the holder
}

func (t Tx) lockLeaseRow(ctx context.Context, name string, reservedAt time.Time) (free bool, err error) {
	switch {
	case t.Restarts:
	case time.Since(reservedAt) < leases.Reservation/2:
		return leases.EndReservation(ctx, t, name)
	default:
		if err := t.look(ctx, name); errors.Is(err, ErrLeased) {
			return false, nil
		} else if err != nil {
			return false, err
		}
	}
	return leases.LockRow(ctx, t, name)
}

// reserve locks the entry row, which no lease needs, and then reserves the key. It returns
// no time if the transaction seems to have the lease's row already.
func (t Tx) reserve(ctx context.Context, name string) (at time.Time, err error) {
	// Looking first, it seldom outwaits a lease with the entry row locked.
	if err := t.look(ctx, name); err != nil || t.seized.has(name) {
		return at, err
	}
	if err := t.await(ctx, row{Key: held.Key{Name: entryOf(name)}}, false); err != nil {
		return at, err
	}
	switch reserved, err := leases.Reserve(ctx, t.Store, name); {
	case store.Is(err, store.LockTimeout): // no other txlock is past the entry row
		return at, nil
	case err != nil:
		return at, err
	case !reserved:
		return at, ErrLeased
	}
	return time.Now(), nil
}

// look returns ErrLeased if a connection of ours sees a lease.
func (t Tx) look(ctx context.Context, name string) error {
	return t.Store.Vital(ctx, func(c *store.Conn) error { return refuseLeased(ctx, c, name) })
}

func refuseLeased(ctx context.Context, q store.Querier, name string) error {
	leased, err := leases.Leased(ctx, q, name)
	if err == nil && leased {
		return ErrLeased
	}
	return err
}

// seizeAsWriter needs no row locked, since no lease can be taken beside SQLite's writer.
// Nor can one be renewed, so a try looks before it writes.
func (t Tx) seizeAsWriter(ctx context.Context, k row) error {
	if !t.Deadline.IsZero() && !t.Patient {
		brief, cancel := context.WithTimeout(ctx, leases.Reservation) // a database in memory has one connection
		defer cancel()
		if err := t.look(brief, k.Name); errors.Is(err, ErrLeased) {
			return err
		}
	}
	if err := t.await(ctx, k, false); err != nil {
		return err
	}
	if err := refuseLeased(ctx, t, k.Name); err != nil {
		return err
	}
	return leases.DropReservation(ctx, t, k.Name)
}

// takeInFunction reads the function's answer from a count of rows, as a query's open
// rows would fail a statement that another goroutine runs in the transaction.
func (t Tx) takeInFunction(ctx context.Context, name string, try bool) error {
	const busy, taken, leased = 0, 1, 2
	answer, err := t.Exec(ctx, takeFence, []byte(name), try, t.txlockTag(name))
	switch {
	case err != nil || answer.Rows == taken:
		return err
	case answer.Rows == busy:
		return driver.ErrBusy
	case answer.Rows == leased || t.Restarts:
		return ErrLeased
	}
	if err := t.look(ctx, name); err != nil {
		return err
	}
	return ErrStaleSnapshot
}
