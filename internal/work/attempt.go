package work

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"time"

	"github.com/sqllock/sqllock/internal/spans"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/txn"
	"github.com/sqllock/sqllock/tracing"
)

// A Result is how an attempt ended.
type Result int

// The results.
const (
	Succeeded Result = iota
	Failed           // it returned an error, or panicked
	TimedOut
	Crashed    // it lost its process, its lock or its transaction
	Stopped    // a shutdown's grace period ran out
	Snoozed    // it asked to run later
	NotStarted // the user's function was never called, so it is no attempt
)

// outcomes name the results in spans, as the records of jobs and tasks do.
var outcomes = [...]string{Succeeded: "succeeded", Failed: "failed", TimedOut: "timed_out", Crashed: "crashed", Stopped: "stopped", Snoozed: "snoozed", NotStarted: "not_started"}

var (
	// ErrAbandoned means that work was still running long after it was asked to stop.
	ErrAbandoned = errors.New("sqllock: a run ignored its context and was left running")

	errTimeout = fmt.Errorf("sqllock: the run's timeout passed: %w", context.DeadlineExceeded)
)

// An Attempt is one call of a user's function.
type Attempt struct {
	// Place, if set, is where a call that holds a transaction first waits its turn.
	Place *Place
	// Timeout, unless zero, cancels the call.
	Timeout time.Duration
	// Working ends when a shutdown cuts the call short.
	Working context.Context
	// Abandon, if set, is closed when the call is asked to stop for good. It is
	// then waited for no longer than Patience.
	Abandon  <-chan struct{}
	Patience time.Duration
	// Postpones, if set, reports whether an error only asks for a later run.
	Postpones func(error) bool
	// Tracer, if set, is given Span for the call.
	Tracer tracing.Tracer
	Span   tracing.Span
}

// Call calls fn. A panic is a failure.
func (a Attempt) Call(ctx context.Context, fn func(context.Context) error) (Result, error) {
	if a.Place != nil {
		if err := a.Place.enter(); err != nil {
			return NotStarted, err
		}
		defer a.Place.leave()
	}
	if a.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, a.Timeout, errTimeout)
		defer cancel()
	}
	done := make(chan error, 1)
	go func() {
		err := spans.ErrExited
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
			}
			done <- err
		}()
		traced := ctx
		if a.Tracer != nil {
			var end func(string, error)
			traced, end = a.Tracer.Start(ctx, a.Span)
			defer spans.End(&err, func(err error) {
				result := a.classify(ctx, err)
				if result == Snoozed {
					err = nil
				}
				end(outcomes[result], err)
			})
		}
		err = fn(traced)
	}()
	var giveUp <-chan time.Time
	for abandon := a.Abandon; ; {
		select {
		case err := <-done:
			return a.classify(ctx, err), err
		case <-abandon:
			abandon, giveUp = nil, time.After(a.Patience)
		case <-giveUp:
			return Stopped, ErrAbandoned
		}
	}
}

func (a Attempt) classify(ctx context.Context, err error) Result {
	switch {
	case err == nil:
		return Succeeded
	case errors.Is(err, txn.ErrNotStarted):
		return NotStarted
	case a.Postpones != nil && a.Postpones(err):
		return Snoozed
	case errors.Is(context.Cause(ctx), errTimeout):
		return TimedOut
	case a.Working.Err() != nil:
		return Stopped
	case ctx.Err() != nil || errors.Is(err, txn.ErrInterrupted):
		return Crashed
	}
	return Failed
}

type permanent struct{ error }

func (p permanent) Unwrap() error { return p.error }

// Permanent marks a failure that no retry can mend. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanent{err}
}

// IsPermanent reports whether err has that mark.
func IsPermanent(err error) bool { return errors.As(err, new(permanent)) }

// MaxCrashes keeps work that kills its process from killing every instance in turn.
const MaxCrashes = 3

// Retries says when work is tried again.
type Retries struct {
	Max int
	// Backoff is the wait before the first retry. Each later one is twice as long, up to an hour.
	Backoff time.Duration
	// Jitter, from 0 to 1, makes the wait up to half as long again.
	Jitter float64
}

// DefaultRetries take about five hours.
var DefaultRetries = Retries{Max: 15, Backoff: time.Second}

// Jittered returns r for one attempt, so that work which fails together does not retry together.
func (r Retries) Jittered(s *store.Store) Retries {
	if !s.UnderTest() {
		r.Jitter = rand.Float64()
	}
	return r
}

// After reports whether another attempt is owed, and after what delay. attempt and
// crashes count the one that has just ended. With redoCrashes, a crash is made up
// for at once and uses up no retry.
func (r Retries) After(result Result, attempt, crashes int, redoCrashes bool) (delay time.Duration, owed bool) {
	failures := attempt
	if redoCrashes {
		failures -= crashes
	}
	switch {
	case result == Succeeded:
		return 0, false
	case result == Crashed && redoCrashes:
		return 0, crashes < MaxCrashes
	}
	delay = r.Backoff
	for n := 1; n < failures && delay > 0 && delay < time.Hour; n++ {
		delay = min(2*delay, time.Hour)
	}
	return delay + time.Duration(r.Jitter*float64(delay)/2), failures <= r.Max
}
