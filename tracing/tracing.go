// Package tracing is the one interface through which every sqllock package reports
// its work to a tracer. Give a [Tracer] to sqldb.WithTracer and lock.WithTracer. The
// module contrib/otelsqllock has one for OpenTelemetry.
package tracing

import (
	"context"
	"time"
)

// A Tracer makes spans. Unlike a hook it is called on the goroutine that does the work,
// so its methods must return at once, and be safe for concurrent use.
type Tracer interface {
	// Start begins a span. The work gets the context, and end is called once after it.
	// The outcome is empty where the error says it all.
	Start(ctx context.Context, span Span) (_ context.Context, end func(outcome string, err error))
	// Origin returns up to [MaxOrigin] characters of printable ASCII, without spaces,
	// that name the span of ctx, or "". A task keeps it for [Span.Origins].
	Origin(ctx context.Context) string
	// Statement returns the context for one of sqllock's own calls to the database
	// driver. Most belong to no trace, and an instrumented driver should not begin one.
	Statement(ctx context.Context) context.Context
}

// MaxOrigin is the length of the longest origin that is kept.
const MaxOrigin = 128

// A Kind says what a span covers.
type Kind string

// The kinds.
const (
	LockWait Kind = "lock.wait" // from asking for a lease or a txlock to the answer
	LockHold Kind = "lock.hold" // from acquiring a lease to its release
	TxLock   Kind = "txlock"    // a call of txlock.Do, with its transaction
	Job      Kind = "job"       // an attempt at a tick
	Task     Kind = "task"      // an attempt at a task
	Request  Kind = "request"   // an idempotent call
	Rerun    Kind = "rerun"     // a transaction's second or later run, with its wait for keys
)

// A Span describes work that is about to begin.
type Span struct {
	Kind      Kind
	Namespace string
	// Name is a job's name, or a task's kind. A stored schedule has its kind here,
	// and its name as the key. For a rerun it is the cause, as in sqldb.Rerun.
	Name string
	// Keys are a lock's or a task's. For a request, it is the id, and for a rerun the key
	// that the last run lost on.
	Keys []string
	// Attempt counts from 1, for a job, a task or the runs of a transaction.
	Attempt int
	// Tick is a job's scheduled time.
	Tick time.Time
	// Origins are those of the last few requests that merged into a task's run.
	Origins []string
}
