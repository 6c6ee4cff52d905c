package sqllocktest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/scheduler"
)

// Advance moves the clock forward by d. It stops at each tick and retry on the way, and
// runs what is due there, so every one has run when it returns. Advance(0) runs what is
// due now, such as a request from RunNow. Leases that are held stay held.
//
// A job's error goes to its history, as usual. Any other error fails the test, so call
// Advance from the test's goroutine, with no transaction open.
func (db *DB) Advance(d time.Duration) {
	db.t.Helper()
	db.must("Advance", db.pass(d, true))
}

// Jump is Advance without the stops, as if every instance had been down for d. Jobs
// then catch up on their ticks, or miss them, as they do after any downtime.
func (db *DB) Jump(d time.Duration) {
	db.t.Helper()
	db.must("Jump", db.pass(d, false))
}

// Fire runs a job's next tick now, and then whatever else is due, without moving the clock. It
// returns the tick, which does not run again when its time comes. The job may be added or stored.
func (db *DB) Fire(job string) (tick time.Time) {
	db.t.Helper()
	tick, err := db.makeDue(job)
	db.must("Fire", err)
	db.must("Fire", db.pass(0, true))
	return tick
}

func (db *DB) makeDue(job string) (time.Time, error) {
	for _, s := range db.enlisted() {
		if s.Fire == nil {
			continue
		}
		if tick, err := s.Fire(db.t.Context(), job); err != nil || !tick.IsZero() {
			return tick, err
		}
	}
	return time.Time{}, fmt.Errorf("%w: no scheduler on this database has a function for %q", scheduler.ErrUnknownJob, job)
}

// enlist is a [store.Tester].
func (db *DB) enlist(s *store.Stepper) (withdraw func()) {
	db.mu.Lock()
	defer db.mu.Unlock()
	db.steppers = append(db.steppers, s)
	return func() {
		db.mu.Lock()
		defer db.mu.Unlock()
		db.steppers = slices.DeleteFunc(db.steppers, func(other *store.Stepper) bool { return other == s })
	}
}

func (db *DB) enlisted() []*store.Stepper {
	db.mu.Lock()
	defer db.mu.Unlock()
	return slices.Clone(db.steppers)
}

func (db *DB) pass(d time.Duration, stops bool) error {
	if d < 0 || d%time.Millisecond != 0 {
		return fmt.Errorf("the clock moves forward by whole milliseconds, and cannot move by %v", d)
	}
	if d > 0 && db.clock == nil {
		return errors.New("the clock of your own database cannot be moved; use Advance(0) and Fire, or a database from New")
	}
	if !db.moving.TryLock() {
		return errors.New("the clock is already being moved, by another goroutine or by the call that runs this job")
	}
	defer db.moving.Unlock()
	ctx, end := db.t.Context(), db.Now().Add(d)
	for {
		next, err := db.drain(ctx)
		if err != nil || db.clock == nil || !db.Now().Before(end) && (next.IsZero() || next.After(db.Now())) {
			return err
		}
		if !stops || next.IsZero() || next.After(end) {
			next = end
		}
		if err := db.clock.moveTo(ctx, db.Pool, next); err != nil {
			return fmt.Errorf("move the clock, which waits for any open transaction: %w", err)
		}
	}
}

// drain does all the work that is due, and returns when there is more, or zero. It ends
// with the second idle round in a row: a hook, or a job that Run started, may have made
// work for a step that the first had passed.
func (db *DB) drain(ctx context.Context) (time.Time, error) {
	for idle := 0; ; {
		var first time.Time
		for _, s := range db.enlisted() {
			next, err := s.Step(ctx)
			if err != nil {
				return time.Time{}, err
			}
			if !next.IsZero() && (first.IsZero() || next.Before(first)) {
				first = next
			}
		}
		if !first.IsZero() && !first.After(db.Now()) {
			idle = 0
			continue
		}
		idle++
		if idle == 2 {
			return first, nil
		}
	}
}
