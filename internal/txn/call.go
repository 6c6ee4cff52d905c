// Package txn runs every transaction that sqllock begins for an application.
//
// Two rules keep such a transaction from hanging. It starts again rather than wait: a
// run that cannot have a key soon is rolled back, and the next one takes its keys
// before it begins. And these transactions leave one connection of the pool free.
//
// call.go has the loop of runs, and begin.go what comes before the function. wait.go
// decides how long a run waits for a key, and rows.go locks fence rows in it. tx.go
// has the states of a run, and join.go the calls that are made inside one.
package txn

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/spans"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/tracing"
)

const (
	// MaxRuns bounds how often a function is run that keeps losing races.
	MaxRuns = 20
	// maxWanted is how many keys a run hands on to the next, and how many runs that
	// lose on a key do not count toward MaxRuns.
	maxWanted = keys.MaxKeys
)

// A Kind says whose transaction it is.
type Kind string

// The kinds.
const (
	TxLock  Kind = "txlock"
	Fence   Kind = "fence"
	Request Kind = "request"
	Job     Kind = "job"
	Task    Kind = "task"
)

// isWork reports whether the transaction records a job or a task as done.
func (k Kind) isWork() bool { return k == Job || k == Task }

// These mark the errors of a job's or a task's transaction.
var (
	// ErrNotStarted means that the function was never called.
	ErrNotStarted = errors.New("sqllock: the run's transaction could not be started")
	// ErrInterrupted marks a failure that was not the function's own.
	ErrInterrupted = errors.New("sqllock: the run's transaction was interrupted")
)

// A Call is a function to run in a transaction.
type Call struct {
	Store     *store.Store
	Kind      Kind
	Isolation sql.IsolationLevel
	// Keys are those that the call names: a txlock's, or leases that the caller holds.
	Keys []held.Key
	// Leases are taken before Keys in every run, and kept until it ends.
	Leases []held.Want
	// Waiting, if set, is put around each wait for Keys.
	Waiting func(ctx context.Context, wait func(context.Context) error) error
	// Mark, if set, is a write that waits for nobody and needs no answer. It is made before Func.
	Mark *Write
	// First, if set, runs statements of ours before Func.
	First func(context.Context, *sql.Tx) error
	Func  func(context.Context, *sql.Tx) error
	// Discard, if set, is called after a run of Func that another is to replace.
	Discard func()
}

// A Write is a statement with its arguments.
type Write struct {
	Statement *stmt.Statement
	Args      []any
}

// WithCommit has a statement sent along with the COMMIT of the call whose Func has ctx. If
// it reports false, the caller must run it.
func WithCommit(ctx context.Context, st *stmt.Statement, args ...any) bool {
	return scopeOf(ctx).tx.begun.WithCommit(st, args...)
}

// A series is the runs of one call.
type series struct {
	Call
	arrived time.Time
	outer   *Tx  // whose context the call has
	nested  bool // outer waits for the call

	wanted wanted
	lostOn string // the key that the last run lost on, if any
	// leased has the txlocks that have met a lease. Each later run waits for them as leases.
	leased map[store.FenceRow]bool
	// These mean that the last run, as it began, could not lock that row, or had no place.
	alone, crowdedOut bool
	// fullSince is when the runs that have all lacked room for a lease began, or zero.
	fullSince time.Time
	// limited is the last run's loss, if the function's own deadline limits the wait for
	// its key. Once that has passed, the key is overdue, and later runs only try it.
	limited loss
	overdue []string
	rowTurn rowTurn
	backoff pause.Backoff // spaces out the runs
	// allowance is how long in all a run waits, before it begins, with keys in hand. It
	// doubles each time that it is used up, so that the call cannot starve.
	allowance time.Duration
}

// Run runs the call in a transaction of its own, and again whenever that loses a race.
func (c Call) Run(ctx context.Context) error {
	if err := Aside(ctx, c.Store); err != nil {
		return err
	}
	s := &series{Call: c, arrived: time.Now(), backoff: pause.Polling(), allowance: time.Millisecond}
	if len(c.Leases) > 0 {
		s.lostOn = c.Leases[0].Name // so the first run waits for it
	}
	if around := scopeOf(ctx); around != nil {
		s.outer, s.nested = around.tx, around.tx.Open()
	}
	last, calls, err := s.repeat(ctx)
	if calls > 1 {
		c.Store.Options().OnRerun.Settle()
	}
	switch {
	case err == nil || !c.Kind.isWork():
		return err
	case calls == 1 && !last.called:
		return fmt.Errorf("%w: %w", ErrNotStarted, err)
	case last.severed || !last.called:
		return fmt.Errorf("%w: %w", ErrInterrupted, err)
	}
	return err
}

// repeat returns the last run, and its number among those meant to call the function.
func (s *series) repeat(ctx context.Context) (last *Tx, number int, err error) {
	defer s.rowTurn.leave()
	defer s.want(wanted{})
	last, err = s.runFunc(ctx)
	counted, excused := 0, 0
	for number = 1; last.lost != nil && last.called && ctx.Err() == nil; number++ {
		next := last.handOn()
		if next.has(last.lost.key) && excused < maxWanted {
			excused++
		} else {
			counted++
		}
		// DoTx has never been run again after an effect that stays. The others have.
		if counted == MaxRuns || last.pinned && s.Kind == Request {
			break
		}
		s.want(next)
		if s.Discard != nil {
			s.Discard()
		}
		err = s.report(ctx, number+1, last.lost, func(ctx context.Context) (err error) {
			s.lostOn, s.limited, s.alone, s.crowdedOut = last.lost.key, *last.lost, false, false
			_ = s.backoff.Wait(ctx) // the run reports the end of ctx
			last, err = s.runFunc(ctx)
			return err
		})
	}
	return last, number, err
}

// runFunc makes runs until one has called the function. Those before it have only queued.
func (s *series) runFunc(ctx context.Context) (*Tx, error) {
	for stale := 0; ; {
		if !s.limited.until.IsZero() && time.Now().After(s.limited.until) {
			late := s.limited.key
			s.want(s.wanted.filter(func(name string) bool { return name != late }))
			s.overdue, s.limited = append(s.overdue, late), loss{}
		}
		t := s.newTx(ctx)
		err := t.run()
		s.noteLeased(t.lost)
		// A connection that batches is first used, and found to be dead, by a statement of ours.
		if !t.called && t.begun != nil && t.begun.Batching != nil && store.MayBeStale(ctx, err, stale) {
			stale++
			continue
		}
		if t.called || t.lost == nil {
			return t, err
		}
		s.lostOn, s.alone, s.crowdedOut = t.lost.key, t.lost.row, t.lost.place
		if t.lost.timedOut {
			s.allowance = min(2*s.allowance, held.DefaultTTL)
		}
		if err := s.backoff.Wait(ctx); err != nil {
			return t, err
		}
	}
}

// report tells the hook and the tracer of a later run, and makes it.
func (s *series) report(ctx context.Context, number int, lost *loss, run func(context.Context) error) error {
	rerun := store.Rerun{Call: string(s.Kind), Run: number, Cause: lost.cause, Err: lost.err}
	span := tracing.Span{Kind: tracing.Rerun, Name: lost.cause, Attempt: number}
	if lost.key != "" {
		rerun.Namespace, rerun.Key = keys.Decode(lost.key)
		span.Namespace, span.Keys = rerun.Namespace, []string{rerun.Key}
	}
	s.Store.Options().OnRerun.Emit(s.Store.Logger(), rerun)
	return spans.Around(ctx, s.Store.Tracer(), span, run)
}

// run takes the transaction from its first key to its end.
func (t *Tx) run() error {
	defer t.close()
	if err := t.begin(); err != nil {
		return t.judge(err)
	}
	t.called = true
	if err := t.series.Func(t.ctx, t.sql); err != nil {
		err = t.judge(err)
		rollback := t.sql.Rollback()
		t.severed = rollback != nil && !errors.Is(rollback, sql.ErrTxDone)
		return err
	}
	err := t.commit()
	t.severed = store.Is(err, store.Broken) || errors.Is(err, driver.ErrLost)
	return t.judge(err)
}

// judge returns a run's error, with the race that it has lost if the function hid that.
func (t *Tx) judge(err error) error {
	t.noteConflict(err)
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lost == nil || errors.Is(err, t.lost.err) {
		return err
	}
	return fmt.Errorf("%w; the function then failed with: %w", t.lost.err, err)
}

func (c Call) waiting(ctx context.Context, wait func(context.Context) error) error {
	if c.Waiting == nil {
		return wait(ctx)
	}
	return c.Waiting(ctx, wait)
}
