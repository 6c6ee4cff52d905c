package scheduler

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/loops"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/reap"
	"github.com/sqllock/sqllock/internal/txn"
	"github.com/sqllock/sqllock/internal/work"
	"github.com/sqllock/sqllock/tracing"
)

// An execution takes a job's lock, claims what is due, runs it and records the outcome.
type execution struct {
	*Scheduler
	job   *job
	limit time.Time // the latest tick to claim, or zero
	// stopping ends when nothing more may be started. Cancelling work asks a
	// running job to stop.
	stopping, work context.Context
	// abandon gives up on a job that has not stopped a while after that.
	abandon bool
	// observe is given each state that a change returns, the claim's first.
	observe func(*state)
	// postpone returns how long to put off a run whose transaction could not be started.
	postpone func() time.Duration

	owner     string
	entry     entry // as claimed
	completed atomic.Bool
	ran       bool
	jobErr    error
}

// newExecution returns one that nobody observes, and whose run is due again at once if it cannot be started.
func (s *Scheduler) newExecution(stopping, working context.Context, j *job) *execution {
	return &execution{
		Scheduler: s, job: j, stopping: stopping, work: working,
		observe:  func(*state) {},
		postpone: func() time.Duration { return 0 },
	}
}

func (x *execution) run() error {
	x.owner = rand.Text()
	lockName := "sqllock:job:" + x.job.name
	if x.job.overlap {
		lockName = "sqllock:run:" + x.job.name + ":" + x.owner
	}
	x.setActive(true)
	defer x.setActive(false)
	var err error
	lockErr := x.locker.TryDo(x.work, lockName, func(ctx context.Context) error {
		reap.Soon(x.store)
		err = x.locked(ctx, lockName)
		return nil
	})
	if x.ran {
		return err // a loss is in the run's record
	}
	return cmp.Or(err, lockErr)
}

func (x *execution) setActive(active bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if active {
		x.active[x.owner] = true
	} else {
		delete(x.active, x.owner)
	}
}

func (x *execution) locked(ctx context.Context, lockName string) error {
	if x.stopping.Err() != nil {
		return nil
	}
	st, err := x.change(change{apply: func(st *state) {
		if x.stopping.Err() == nil && ctx.Err() == nil { // it may have waited long for the row
			st.claim(x.job, x.owner, lockName, x.limit)
		}
	}})
	if err != nil {
		return err
	}
	claimed := st.runningAs(x.owner)
	if claimed == nil {
		return nil
	}
	x.entry = *claimed
	if st.started == nil || ctx.Err() != nil || held.Innermost(ctx).Verify() != nil {
		return x.giveBack(0)
	}

	start := time.Now()
	result := x.supervise(ctx, st)
	if result == work.NotStarted {
		x.config.log().Warn("sqllock: a job could not be started, and is put off", "job", x.job.name, "error", x.jobErr)
		return x.giveBack(x.postpone())
	}
	x.ran = true
	return x.finish(ctx, outcomeOf(result), time.Since(start))
}

// giveBack lets anyone start a run that was claimed and never started.
func (x *execution) giveBack(delay time.Duration) error {
	_, err := x.change(change{apply: func(st *state) {
		if e := st.runningAs(x.owner); e != nil {
			st.postpone(e, delay)
		}
	}})
	return err
}

// change goes on through an outage and a shutdown, for long enough that by then
// others have taken over. Each change it is given is safe to repeat.
func (x *execution) change(c change) (*state, error) {
	c.key = x.job.key
	giveUp := time.Now().Add(x.ledger.ttl + x.ledger.patience())
	backoff := pause.InOutageWithin(x.ledger.ttl)
	for {
		ctx, cancel := context.WithTimeout(context.Background(), x.ledger.patience())
		st, err := x.ledger.update(ctx, c)
		cancel()
		if err == nil {
			x.observe(st)
			return st, nil
		}
		transient := loops.Outage(err) || errors.Is(err, context.DeadlineExceeded)
		if !transient || time.Now().After(giveUp) || backoff.Wait(x.work) != nil {
			return nil, err
		}
	}
}

// supervise calls the job, and records the ticks that come while it runs as skipped.
func (x *execution) supervise(lease context.Context, st *state) (result work.Result) {
	ctx, cancel := x.jobContext(lease)
	defer cancel()
	if !x.job.overlap {
		var watcher sync.WaitGroup
		defer watcher.Wait()
		watching, stopWatching := context.WithCancel(context.Background())
		defer stopWatching()
		watcher.Go(func() { x.skipTicks(watching, st) })
	}

	attempt := work.Attempt{Timeout: x.job.timeout, Working: x.work, Patience: x.ledger.ttl / 3}
	if x.job.transactional {
		attempt.Place = &work.Place{Store: x.store, Stopping: x.stopping, Patience: x.ledger.ttl}
	}
	if x.abandon {
		attempt.Abandon = x.work.Done()
	}
	run := Run{Job: x.job.name, Tick: x.entry.Tick, Previous: x.entry.previous, Attempt: x.entry.Attempt, OnDemand: x.entry.OnDemand}
	run.Location = cmp.Or(st.schedule.zone, x.job.schedule.zone, time.UTC)
	attempt.Tracer = x.store.Tracer()
	attempt.Span = tracing.Span{Kind: tracing.Job, Namespace: x.namespace, Name: run.Job, Attempt: run.Attempt, Tick: run.Tick}
	if st.stored != nil {
		run.Arg, attempt.Span.Name, attempt.Span.Keys = st.stored.arg, st.stored.kind, []string{run.Job}
	}
	result, x.jobErr = attempt.Call(ctx, func(ctx context.Context) error {
		if err := x.job.fn(ctx, run); err != nil || !x.job.transactional || x.completed.Load() {
			return err
		}
		return errNotCompleted
	})
	return result
}

var errNotCompleted = errors.New("the job is Transactional, but returned nil without calling scheduler.Complete")

func (x *execution) jobContext(lease context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(lease)
	if x.job.ourTx && x.store.Dialect().Has(dialect.SingleWriter) {
		// The job's own write lock stops renewal, and shuts out everyone else too.
		cancel()
		detached, end := context.WithCancel(context.WithoutCancel(lease))
		stop := context.AfterFunc(x.work, end)
		ctx, cancel = detached, func() { stop(); end() }
	}
	return context.WithValue(ctx, executionKey{}, x), cancel
}

func (x *execution) skipTicks(ctx context.Context, st *state) {
	for read := time.Now(); ; {
		next := st.schedule.Next(st.now.Add(time.Since(read)))
		if next.IsZero() || pause.For(ctx, next.Sub(st.now)-time.Since(read)) != nil {
			return
		}
		// Only a tick that the job is known to have outlasted.
		apply := func(st *state) {
			if st.runningAs(x.owner) != nil && !next.After(st.now) {
				st.skip(x.job, &x.entry, next)
			}
		}
		bounded, cancel := context.WithTimeout(ctx, x.ledger.patience())
		fresh, err := x.ledger.update(bounded, change{key: x.job.key, apply: apply})
		cancel()
		if err == nil { // or else a later tick's turn makes up for it
			st, read = fresh, time.Now()
			x.observe(st)
		}
	}
}

func (x *execution) finish(lease context.Context, outcome Outcome, took time.Duration) error {
	abandoned := errors.Is(x.jobErr, work.ErrAbandoned)
	if abandoned && x.job.transactional {
		return work.ErrAbandoned // it can commit until the lock is released, so only recovery can judge it
	}
	completed := x.completed.Load()
	if completed && (!x.job.ourTx || outcome != Succeeded) {
		// Until its transaction is known to have ended, the run's record may still change.
		if err := x.barrier(lease); err != nil {
			return fmt.Errorf("%w; its outcome is left for recovery: %w", cmp.Or(x.jobErr, txn.ErrInterrupted), err)
		}
	}
	end := ending{outcome: outcome, took: took, retries: x.job.retries}
	if x.jobErr != nil {
		end.text = x.jobErr.Error()
	} else if completed { // for a record that is still open, as a commit would have closed it
		end.outcome, end.text = Failed, "the job returned nil, but the transaction that it gave to Complete did not commit"
	}
	if work.IsPermanent(x.jobErr) && outcome != Crashed {
		end.retries = retries{}
	}
	_, err := x.change(x.settling(&x.entry, end, func(st *state, end ending) {
		e := st.runningAs(x.owner)
		if e != nil || completed {
			st.skip(x.job, &x.entry, earlier(st.now, x.entry.Start.Add(took)))
		}
		if e != nil {
			e.previous = x.entry.previous
			st.settle(e, end)
		} else if completed {
			done := x.entry
			done.Outcome, done.Duration = Succeeded, took
			st.timed, st.changed = []*entry{&done}, true
		}
	}))
	if abandoned {
		return work.ErrAbandoned
	}
	return err
}

// settling returns the change that gives apply the ending of a run, with what its retries depend on.
func (s *Scheduler) settling(run *entry, end ending, apply func(*state, ending)) change {
	end.retries.Retries = end.retries.Jittered(s.store)
	var attempts []*entry
	c := change{key: run.jobKey, apply: func(st *state) {
		end.stops = 0
		for _, e := range attempts {
			if e.Outcome == Stopped && e.OnDemand == run.OnDemand {
				end.stops++
			}
		}
		apply(st, end)
	}}
	if run.Attempt > 1 {
		c.load = loadTick(run.jobKey, run.Tick, &attempts)
	}
	return c
}

// recoverRun records a run as crashed if its lock is free.
func (s *Scheduler) recoverRun(ctx context.Context, j *job, suspect *entry) (st *state, err error) {
	err = s.locker.TryDo(ctx, suspect.lockName, func(ctx context.Context) (err error) {
		if suspect.transactional {
			if err := s.barrier(ctx); err != nil {
				return err
			}
		}
		ctx, cancel := context.WithTimeout(ctx, s.ledger.patience())
		defer cancel()
		crash := ending{outcome: Crashed, text: "its instance stopped holding the job's lock", retries: j.retries}
		st, err = s.ledger.update(ctx, s.settling(suspect, crash, func(st *state, end ending) {
			if e := st.runningAs(suspect.owner); e != nil {
				end.took = st.now.Sub(e.Start)
				st.settle(e, end)
			}
		}))
		return err
	})
	return st, err
}
