package tasks

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/fencerow"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/txn"
	"github.com/sqllock/sqllock/internal/work"
	"github.com/sqllock/sqllock/tracing"
)

const (
	// maxError bounds the text of a stored error.
	maxError = 4096
	// notStartedDelay puts off a task whose transaction could not be begun.
	notStartedDelay = pause.Slow
)

// Permanent marks a handler's error as one that no retry can mend, so the task is dead at
// once. A request that came during the run still causes another. A job of package
// scheduler that returns such an error is not retried either. Permanent returns nil for nil.
func Permanent(err error) error { return work.Permanent(err) }

type snooze time.Duration

func (s snooze) Error() string {
	return "sqllock: the task has snoozed for " + time.Duration(s).String()
}

// Snooze returns an error by which a handler has its task run again after d, using up no
// retry. Under HandleTx its writes are rolled back. It merges with requests as [After] does,
// so the earlier time stands.
func Snooze(d time.Duration) error { return snooze(max(d, 0)) }

// An attempt is a task that an instance has claimed.
type attempt struct {
	handler *handler
	queue   queue
	key     string
	owner   owner
	task    Task
	suspect bool
	origins string

	// Once its claim has committed.
	of      *lane
	under   *life
	claimed time.Time

	// Once it has ended.
	ending
	failure     error
	took        time.Duration
	freesWorker bool
	// undecided means that only recovery can tell the outcome, once the lease has ended.
	undecided bool
	// Once its end has been applied.
	applied, dead bool
}

// run calls the handler, and fills in how that ended.
func (l *loop) run(a *attempt) {
	under := a.under
	ctx, began := under.ctx, time.Now()
	if a.handler.inTx != nil && l.store.Dialect().Has(dialect.SingleWriter) {
		ctx = l.crew.Working // its own write lock stops renewal, and shuts out everyone else too
	}
	a.retries = a.handler.retries.Jittered(l.store)
	if under.key.Verify() != nil {
		return
	}
	call := work.Attempt{Timeout: a.handler.timeout, Working: l.crew.Working, Abandon: l.crew.Working.Done(), Patience: l.ttl / 3, Tracer: l.store.Tracer()}
	if a.handler.inTx != nil {
		call.Place = &work.Place{Store: l.store, Stopping: l.crew.Stopping, Patience: l.ttl}
	}
	if call.Tracer != nil {
		call.Span = tracing.Span{Kind: tracing.Task, Namespace: l.namespace, Name: a.task.Kind, Keys: []string{a.queue.key(a.key)},
			Attempt: a.task.Attempt, Origins: strings.Fields(a.origins)}
	}
	call.Postpones = func(err error) bool { return errors.As(err, new(snooze)) }
	result, err := call.Call(ctx, func(ctx context.Context) error {
		if a.handler.inTx == nil {
			return a.handler.fn(ctx, a.task)
		}
		return txn.Call{
			Store: l.store,
			Kind:  txn.Task,
			Keys:  []held.Key{fenceKey(under.key, a.owner)},
			Mark:  a.completion(),
			Func:  func(ctx context.Context, tx *sql.Tx) error { return a.handler.inTx(ctx, tx, a.task) },
		}.Run(ctx)
	})
	a.failure, a.took = err, time.Since(began)
	switch result {
	case work.Succeeded:
		a.outcome = Succeeded
		return
	case work.NotStarted:
		l.config.log().Warn("sqllock: a task could not be started, and is put off", "kind", a.task.Kind, "key", a.task.Key, "error", err)
		a.delay = notStartedDelay.Microseconds()
		return
	case work.Snoozed:
		asked, _ := errors.AsType[snooze](err)
		a.outcome, a.delay, a.failure = Snoozed, time.Duration(asked).Microseconds(), nil
	case work.Failed:
		a.outcome = Failed
	case work.TimedOut:
		a.outcome = TimedOut
	case work.Stopped:
		a.outcome = Stopped
	case work.Crashed:
		a.outcome, a.survived = Crashed, under.key.Verify() == nil
	}
	if work.IsPermanent(err) && result != work.Crashed {
		a.retries = work.Retries{}
	}
	a.err = errorText(err)
	a.undecided = errors.Is(err, work.ErrAbandoned) || a.handler.inTx != nil && !l.awaitTransaction(under.key, a.owner)
}

func errorText(err error) string {
	text := err.Error()
	return strings.ToValidUTF8(text[:min(len(text), maxError)], "?")
}

// fenceKey is the key that guards an attempt's transaction. Any lease can vouch for it.
func fenceKey(lease held.Key, o owner) held.Key {
	lease.Name = o.holder + ":" + strconv.FormatInt(o.claim, 10)
	return lease
}

// completion records the attempt's success in its transaction. It is a new request row,
// since a change to the task's own row could conflict with an exchange.
func (a *attempt) completion() *txn.Write {
	done := insertion{queue: a.queue.stored, key: a.key, action: complete, terms: terms{Holder: a.owner.holder, Claim: a.owner.claim}.encode()}
	return &txn.Write{Statement: insert, Args: insertArgs([]insertion{done}, false)}
}

// endTransaction returns nil once the attempt's transaction can no longer commit. It ends
// the session of one that is still open after a second.
func (q *Queue) endTransaction(ctx context.Context, lease held.Key, o owner) error {
	return fencerow.EndEarlier(ctx, q.store, fenceKey(lease, o), time.Second)
}

// awaitTransaction repeats endTransaction, and reports whether it has succeeded. It gives
// up when the lease is lost, or soon after Run is told to hurry.
func (l *loop) awaitTransaction(lease held.Key, o owner) bool {
	ctx, cancel := pause.Lenient(l.crew.Working, l.ttl/3)
	defer cancel()
	for backoff := pause.InOutage(); lease.Verify() == nil; {
		if l.endTransaction(ctx, lease, o) == nil {
			return true
		}
		if backoff.Wait(ctx) != nil {
			break
		}
	}
	return false
}

// end is the change that records how the attempt ended.
func (a *attempt) end() *change {
	return &change{key: a.key, apply: func(s *state, now int64) {
		if s.end(a.owner, a.ending, now) { // not again, if the reply to an earlier exchange was lost
			a.applied, a.dead = true, s.dead
		}
	}}
}

// report tells the log and the hooks of an end that has been recorded.
func (q *Queue) report(a *attempt) {
	// A completion that committed with the handler's writes has been applied before.
	if a.outcome == "" || !a.applied && a.outcome != Succeeded {
		return
	}
	log := q.config.log()
	if a.dead {
		log.Error("sqllock: a task has been given up", "kind", a.task.Kind, "key", a.task.Key, "attempt", a.task.Attempt, "error", a.failure)
	} else if a.outcome != Succeeded && a.outcome != Snoozed {
		log.Warn("sqllock: a task did not succeed", "kind", a.task.Kind, "key", a.task.Key, "attempt", a.task.Attempt, "outcome", a.outcome, "error", a.failure)
	}
	q.config.hooks.Emit(log, Event{a.task.Kind, a.task.Key, a.task.Attempt, a.outcome, a.dead, a.took, a.failure})
}
