package leases

// A txlock keeps leases out by locking its key's row, which must not be live, until its
// transaction ends. A reservation is a row that keeps them out for the moment before
// that. It belongs to no txlock in particular, and every txlock takes it for free.

import (
	"context"
	"errors"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

const (
	// Reservation is how long one lasts.
	Reservation = 250 * time.Millisecond
	// A rollback brings a reservation back, so a stream of them could keep it up for
	// ever. After longestReservation it is left to run out.
	longestReservation = 8 * Reservation
	reservationPoll    = Reservation / 25
)

var (
	handOver        = statement("hand_over")
	reserve         = statement("reserve", dialect.GapLocks)
	lockRow         = statement("lock_row", dialect.GapLocks)
	endReservation  = statement("end_reservation", dialect.GapLocks)
	dropReservation = statement("drop_reservation", dialect.SingleWriter)
)

const reservationOwner = "txlock"

func (r Row) reserved() bool { return r.Owner == reservationOwner && r.Live() }

// Leased reports whether q sees a live lease on key, exclusive or shared.
func Leased(ctx context.Context, q store.Querier, key string) (bool, error) {
	rows, err := readRows(ctx, q, inspect, stmt.Bytes{key})
	if row := rows[key]; err != nil || !row.Shared() {
		return row.Live() && !row.reserved(), err
	}
	return hasReaders(ctx, q, key)
}

// AgeOf returns how long key has had its present holder, or zero if it has none or that cannot be read.
func AgeOf(ctx context.Context, s *store.Store, key string) (age time.Duration) {
	_ = s.Quick(ctx, func(c *store.Conn) error {
		rows, err := readRows(ctx, c, inspect, stmt.Bytes{key})
		if row := rows[key]; row.Live() {
			age = max(row.Age(), 0)
		}
		return err
	})
	return age
}

// HandOver turns an owner's lease into a reservation.
func HandOver(ctx context.Context, s *store.Store, key, owner string) error {
	return s.Vital(ctx, func(c *store.Conn) error {
		_, err := c.Exec(ctx, handOver, []byte(key), owner, Reservation.Microseconds())
		return err
	})
}

// Reserve reserves key on InnoDB, and reports false if its row is a lease or a marker.
func Reserve(ctx context.Context, s *store.Store, key string) (reserved bool, err error) {
	for {
		var rows map[string]Row
		err := s.Quick(ctx, func(c *store.Conn) error {
			r, err := c.Exec(ctx, reserve, []byte(key), Reservation.Microseconds(), longestReservation.Microseconds())
			reserved = r.ID == 1
			if err == nil && !reserved {
				rows, err = readRows(ctx, c, inspect, stmt.Bytes{key})
			}
			return err
		})
		row := rows[key]
		if err != nil || reserved || row.Live() && !row.reserved() {
			return reserved, err
		}
		if row.reserved() { // a lease that is waiting gets in first
			if err := pause.For(ctx, time.Duration(row.Expires-row.Now)*time.Microsecond+3*reservationPoll); err != nil {
				return false, err
			}
		}
	}
}

// LockRow locks key's row in a transaction on InnoDB, and reports whether it is free. If
// it is not, the transaction must end, as it keeps the holder from renewing.
func LockRow(ctx context.Context, tx store.Querier, key string) (free bool, err error) {
	if r, err := tx.Exec(ctx, lockRow, []byte(key)); err != nil || r.Rows != 2 {
		return err == nil, err
	}
	return EndReservation(ctx, tx, key)
}

// EndReservation is LockRow for a row that is thought to be a reservation.
func EndReservation(ctx context.Context, tx store.Querier, key string) (free bool, err error) {
	r, err := tx.Exec(ctx, endReservation, []byte(key))
	return r.Rows == 1, err
}

// DropReservation ends any reservation of key, in a transaction on SQLite.
func DropReservation(ctx context.Context, tx store.Querier, key string) error {
	_, err := tx.Exec(ctx, dropReservation, []byte(key))
	return err
}

// pastReservation calls take again while a reservation is in its way, since one that a
// rollback has left behind does not make the key busy.
func pastReservation(ctx context.Context, take func() error) error {
	backoff := pause.Backoff{Max: reservationPoll}
	for start := time.Now(); ; {
		late, err := time.Since(start) > Reservation, take()
		if busy, ok := errors.AsType[Busy](err); !ok || busy.Owner != reservationOwner || late {
			return err
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

// IsIn reports whether the lease is a row of the tables of s, which another pool may share.
func (l *Grant) IsIn(ctx context.Context, s *store.Store) (is bool, err error) {
	if l.table.store.SameTables(s) {
		return true, nil
	}
	err = s.Vital(ctx, func(c *store.Conn) (err error) {
		is, err = l.HeldIn(ctx, c)
		return err
	})
	return is, err
}
