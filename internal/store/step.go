package store

import (
	"context"
	"time"

	"github.com/sqllock/sqllock/internal/held"
)

// A Stepper lets a test drive something that runs due work.
type Stepper struct {
	// Step does, on the caller's goroutine, some of the work that is due by the
	// database's clock. It returns when it is next to be called, or zero for never. After
	// doing work, or waiting a moment for work in progress, it returns a time that has
	// come, so its caller repeats it until nothing is left.
	Step func(context.Context) (next time.Time, err error)
	// Fire, if set, makes a job's next tick due now. It returns zero if it has no such job.
	Fire func(ctx context.Context, job string) (tick time.Time, err error)
}

// A Tester is given each stepper, until that one's locker is closed.
type Tester func(*Stepper) (withdraw func())

// TestPool has t drive what is made through any handle on the pool.
func (s *Store) TestPool(t Tester) { s.pool.tester.Store(&t) }

// TestHandle has t drive what is made through this handle and those derived from it, until
// done is called. It reports false if another test is doing so.
func (s *Store) TestHandle(t Tester) (done func(), ok bool) {
	return func() { s.tester.Store(nil) }, s.tester.CompareAndSwap(nil, &t)
}

// UnderTest reports whether a test drives the handle, and so wants no jitter.
func (s *Store) UnderTest() bool { return s.testedBy() != nil }

func (s *Store) testedBy() *Tester {
	if t := s.tester.Load(); t != nil {
		return t
	}
	return s.pool.tester.Load()
}

// Offer lets a test drive a stepper for as long as locker is open. Without one it does nothing.
func (s *Store) Offer(locker held.Taker, stepper Stepper) {
	if t := s.testedBy(); t != nil {
		held.WhileOpen(locker, &offer{*t, &stepper})
	}
}

type offer struct {
	tester  Tester
	stepper *Stepper
}

func (o *offer) Open() (leave func(context.Context)) {
	withdraw := o.tester(o.stepper)
	return func(context.Context) { withdraw() }
}
