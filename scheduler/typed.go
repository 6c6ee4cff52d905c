package scheduler

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/sqllock/sqllock/internal/typed"
	"github.com/sqllock/sqllock/internal/work"
	"github.com/sqllock/sqllock/sqldb"
)

// A Kind names stored schedules whose argument is a T, as JSON. Declare it once, and use it
// at both ends:
//
//	const invoice = scheduler.Kind[Tenant]("invoice")
//
// A run whose argument does not decode fails with the cause, and is not retried. Fields that
// T lacks are ignored, so a deploy may add some.
type Kind[T any] string

// Handle is [Scheduler.Handle] for a function that is given the schedule's value.
func (k Kind[T]) Handle(s *Scheduler, fn func(context.Context, Run, T) error, opts ...JobOption) error {
	if fn == nil {
		return s.Handle(string(k), nil)
	}
	return s.Handle(string(k), func(ctx context.Context, run Run) error {
		value, err := k.decode(run)
		if err != nil {
			return err
		}
		return fn(ctx, run, value)
	}, opts...)
}

// HandleTx is [Scheduler.HandleTx] for a function that is given the schedule's value.
func (k Kind[T]) HandleTx(s *Scheduler, fn func(context.Context, *sql.Tx, Run, T) error, opts ...JobOption) error {
	if fn == nil {
		return s.HandleTx(string(k), nil)
	}
	return s.HandleTx(string(k), func(ctx context.Context, tx *sql.Tx, run Run) error {
		value, err := k.decode(run)
		if err != nil {
			return err
		}
		return fn(ctx, tx, run, value)
	}, opts...)
}

func (Kind[T]) decode(run Run) (T, error) {
	value, err := typed.Decode[T]([]byte(run.Arg))
	if err != nil {
		err = work.Permanent(fmt.Errorf("sqllock: the argument cannot be read: %w", err))
	}
	return value, err
}

// Schedule is [Scheduler.Schedule] for a value.
func (k Kind[T]) Schedule(ctx context.Context, s *Scheduler, name, spec string, value T) error {
	e, err := k.entry(name, spec, value)
	if err != nil {
		return err
	}
	return s.Schedule(ctx, e)
}

// ScheduleIn is [Scheduler.ScheduleIn] for a value.
func (k Kind[T]) ScheduleIn(ctx context.Context, s *Scheduler, tx sqldb.Tx, name, spec string, value T) error {
	e, err := k.entry(name, spec, value)
	if err != nil {
		return err
	}
	return s.ScheduleIn(ctx, tx, e)
}

func (k Kind[T]) entry(name, spec string, value T) (Entry, error) {
	arg, err := typed.Encode(value)
	if err != nil {
		return Entry{}, fmt.Errorf("sqllock: job %q: %w", name, err)
	}
	return Entry{Name: name, Kind: string(k), Spec: spec, Arg: string(arg)}, nil
}
