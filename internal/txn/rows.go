package txn

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/fencerow"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

// locks is what a run knows of the fence rows that it has locked.
type locks struct {
	labels  int // keys that it has been asked to guard
	written map[store.FenceRow]bool
	// first were locked as it began, so no rollback to a savepoint gives them up.
	first []rowKey
	// leases have guarded it, or were taken for it. txlocks are all that it has had.
	leases  []held.Key
	txlocks map[store.FenceRow]bool
	// inSavepoints were locked inside the calls that have joined it and are still open.
	inSavepoints []rowKey
	savepoints   int
}

// rows returns the transaction as package fencerow takes it, for locking keys.
func (t *Tx) rows(s *store.Store, keys []held.Key) fencerow.Tx {
	t.mu.Lock()
	defer t.mu.Unlock()
	in := fencerow.Tx{Store: s, Querier: s.In(t.sql), SQL: t.sql, Labels: t.locks.labels, Leases: t.locks.leases, InPlace: t.pinned}
	for _, key := range keys {
		if key.Leased() {
			t.locks.labels++
		}
	}
	return in
}

func (t *Tx) noteKey() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.hasKey = true
}

func (t *Tx) noteLocked(rows []rowKey, first bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, k := range rows {
		if t.locks.written == nil {
			t.locks.written, t.locks.txlocks = map[store.FenceRow]bool{}, map[store.FenceRow]bool{}
		}
		if k.Exclusive() {
			t.locks.written[k.row()] = true
		}
		if k.Leased() {
			t.locks.leases = append(t.locks.leases, k.Key)
		} else {
			t.locks.txlocks[k.row()] = true
		}
	}
	if first {
		t.locks.first = rows
	} else if t.locks.savepoints > 0 {
		t.locks.inSavepoints = append(t.locks.inSavepoints, rows...)
	}
}

// lockedFirst reports whether the run began with all of the keys, which are still held.
func (t *Tx) lockedFirst(rows []rowKey) bool {
	for _, k := range rows {
		covers := func(first rowKey) bool {
			return first.row() == k.row() && first.ID == k.ID
		}
		if !slices.ContainsFunc(t.locks.first, covers) || k.Leased() && k.Verify() != nil {
			return false
		}
	}
	return true
}

// lock locks the rows of keys in the open transaction. Without a deadline, it waits for
// as long as the run may.
func (t *Tx) lock(ctx context.Context, s *store.Store, keys []held.Key, deadline time.Time) error {
	if err := t.series.outer.refuseEnclosed(s, keys); err != nil {
		return err
	}
	if !deadline.IsZero() {
		return t.lockUntil(ctx, s, keys, deadline, false)
	}
	return t.await(ctx, keys, func(limit time.Duration, _ bool) (string, error) {
		err := t.lockUntil(ctx, s, keys, time.Now().Add(limit), true)
		return keyOf(err), err
	})
}

func (t *Tx) lockUntil(ctx context.Context, s *store.Store, keys []held.Key, deadline time.Time, patient bool) error {
	rows := make([]rowKey, len(keys))
	for i, key := range keys {
		rows[i] = rowKey{s, key}
	}
	return t.exec(ctx, func() error {
		if t.lockedFirst(rows) {
			return nil
		}
		in := t.rows(s, keys)
		in.Deadline, in.Patient, in.InPlace = deadline, patient, in.InPlace && patient
		in.Restarts = patient && !in.InPlace && !t.hasGivenUp(keys)
		err := in.Take(ctx, keys)
		switch {
		case in.Restarts && errors.Is(err, fencerow.ErrLeased):
			t.lose(loss{cause: busyKey, key: keyOf(err), err: err, leased: s, until: t.ownDeadline(ctx)})
		case errors.Is(err, sqldriver.ErrBadConn):
			return fmt.Errorf("%w (a lock guards the transaction that it is taken in, whose queries must be closed first)", err)
		case store.Is(err, store.LockTimeout) && !s.Dialect().Has(dialect.ErrorsAbort):
			t.lose(loss{cause: deadlock, key: keyOf(err), err: err}) // innodb_rollback_on_timeout has rolled it back
		case err == nil:
			t.noteLocked(rows, false)
			t.noteKey()
		}
		return err
	})
}

// exec runs statements of ours in the transaction, if that is still open.
func (t *Tx) exec(ctx context.Context, statements func() error) error {
	t.busy.Lock()
	defer t.busy.Unlock()
	if err := t.requireOpen(ctx); err != nil {
		return err
	}
	err := statements()
	t.noteConflict(err)
	return err
}

// HoldsTxlock implements store.Tx. It locks the key again, as the function may have
// rolled back to a savepoint of its own.
func (t *Tx) HoldsTxlock(ctx context.Context, s *store.Store, name string) bool {
	key := held.Key{Name: name}
	t.mu.Lock()
	had, leases := t.locks.txlocks[rowKey{s, key}.row()], t.locks.leases
	t.mu.Unlock()
	if !had || !t.Store().SamePool(s) {
		return false
	}
	// One that went ahead under a lease has only the fence row.
	if _, under, err := fencerow.HeldAs(ctx, s, name, slices.Concat(leases, held.KeysOf(ctx))); under || err != nil {
		return false
	}
	return t.lockUntil(ctx, s, []held.Key{key}, time.Now(), false) == nil
}

// Guard implements held.Transaction.
func (t *Tx) Guard(ctx context.Context, keys []held.Key, deadline time.Time) error {
	if err := t.lock(ctx, t.Store(), keys, deadline); !errors.Is(err, errCommitted) {
		return err
	}
	return nil // background work has outlived the transaction, and holds an ordinary lease
}

// enclosed returns the first of keys whose row is locked by t, which may be nil, or by
// a transaction around it. A second transaction is about to lock them, so the next run
// of these must not begin with them.
func (t *Tx) enclosed(s *store.Store, keys []held.Key) (name string, ok bool) {
	for ; t != nil; t = t.series.outer {
		for _, key := range keys {
			t.Avoid(key.Name)
			if !key.Permit && t.Store().SamePool(s) && t.hasWritten(rowKey{s, key}) {
				return key.Name, true
			}
		}
	}
	return "", false
}

func (t *Tx) hasWritten(k rowKey) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state == open && t.locks.written[k.row()]
}

func (t *Tx) refuseEnclosed(s *store.Store, keys []held.Key) error {
	if name, ok := t.enclosed(s, keys); ok {
		return errEnclosed(name)
	}
	return nil
}

func errEnclosed(name string) error {
	return fmt.Errorf("%w: %.100q is locked by the transaction that this call is inside, so a second one would wait for ever; "+
		"write through the first", driver.ErrUnsupported, name)
}

// LockIn locks the rows of keys in a transaction that the caller has passed. That may
// be one of ours, a second one inside it, or neither. With try, it does not wait.
func LockIn(ctx context.Context, s *store.Store, tx store.Execer, keys []held.Key, try bool) error {
	in := fencerow.Tx{Store: s, Querier: s.In(tx), SQL: store.Unwrapped(tx)}
	if try {
		in.Deadline = time.Now()
	}
	around := scopeOf(ctx)
	if around == nil {
		return in.Take(ctx, keys)
	}
	for t := around.tx; t != nil; t = t.series.outer {
		if in.SQL != nil && in.SQL == t.SQL() {
			return t.lockPassed(ctx, s, keys, in.Deadline)
		}
	}
	if !around.tx.Open() {
		return in.Take(ctx, keys)
	}
	// A driver's savepoint may be in our transaction too, but only the row's owner can lock it at once.
	if name, ok := around.tx.enclosed(s, keys); ok {
		probe := in
		probe.Deadline = time.Now()
		if err := probe.Take(ctx, []held.Key{{Name: name}}); errors.Is(err, driver.ErrBusy) {
			return errEnclosed(name)
		}
	}
	if err := around.tx.pin(); err != nil {
		return err
	}
	if !try {
		in.Deadline, in.Patient, in.InPlace = time.Now().Add(held.DefaultTTL), true, true
	}
	return in.Take(ctx, keys)
}

func (t *Tx) lockPassed(ctx context.Context, s *store.Store, keys []held.Key, deadline time.Time) error {
	if deadline.IsZero() {
		t.wantRows(s, keys)
	}
	if err := t.lock(ctx, s, keys, deadline); !errors.Is(err, errCommitted) {
		return err
	}
	return fmt.Errorf("sqllock: %w", sql.ErrTxDone)
}
