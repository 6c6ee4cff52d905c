package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/work"
	"github.com/sqllock/sqllock/lock"
)

// A Wrapped is a job that another scheduler starts on every instance, and that
// still runs once per tick. It is both a job and a schedule to robfig/cron:
//
//	c.Schedule(w, w)
//
// and both a task and a cron implementation to gocron:
//
//	s.NewJob(gocron.CronJob(w.Spec(), true), gocron.NewTask(w.RunContext), gocron.WithCronImplementation(w))
type Wrapped struct {
	scheduler *Scheduler
	job       *job

	// Calls keep coming while the database is slow. They look at the job's row in
	// turn, or they would crowd out the claim that they are all waiting for.
	turn   chan struct{}
	newest time.Time // the latest due tick that a call is for; under scheduler.mu
}

// Wrap is Add for a job that another scheduler starts. It needs no call to Run.
func (s *Scheduler) Wrap(name, spec string, fn func(context.Context, Run) error, opts ...JobOption) (*Wrapped, error) {
	j, err := s.add(&job{name: name, fn: fn, wrapped: true}, spec, opts)
	if err != nil {
		return nil, err
	}
	return &Wrapped{scheduler: s, job: j, turn: make(chan struct{}, 1)}, nil
}

// Spec returns the spec with its zone, so that the host's own zone plays no part.
func (w *Wrapped) Spec() string { return w.job.schedule.String() }

// Next returns the first tick after t. A scheduler that uses it, rather than its
// own reading of Spec, agrees on daylight saving and on @every.
func (w *Wrapped) Next(t time.Time) time.Time { return w.job.schedule.Next(t) }

// IsValid completes gocron's Cron interface. Wrap has checked the spec.
func (w *Wrapped) IsValid(string, *time.Location, time.Time) error { return nil }

// Run is RunContext for a scheduler that has no context and takes no error.
func (w *Wrapped) Run() {
	if err := w.RunContext(context.Background()); err != nil {
		w.scheduler.config.log().Warn("sqllock: a wrapped job returned an error", "job", w.job.name, "error", err)
	}
}

// RunContext is RunTick for the tick nearest to now by this host's clock.
func (w *Wrapped) RunContext(ctx context.Context) error {
	return w.RunTick(ctx, w.job.schedule.Nearest(time.Now()))
}

// RunTick waits until the database says that tick is due, and runs the job unless
// another instance, or a call for a later tick, accounts for it. It returns the
// job's error, after any retries, if it ran here, and [ErrUnknownJob] after Remove.
// Once ctx has ended it starts nothing, and a running job has the grace period.
func (w *Wrapped) RunTick(ctx context.Context, tick time.Time) error {
	s, j := w.scheduler, w.job
	defer s.store.Use()(context.WithoutCancel(ctx))
	defer s.awaitHooks(ctx)
	working, cancel := work.Graced(ctx, s.config.grace)
	defer cancel()
	if err := s.awaitClock(ctx, tick); err != nil {
		return err
	}
	w.overtaken(tick)
	adopt := func(st *state) {
		if st.stored == nil {
			st.adopt(j.schedule, tick.Add(-time.Microsecond))
		}
	}
	backoff := pause.Backoff{Max: min(s.ledger.ttl/4, time.Second)}
	var jobErr error
	ran := false
	// Once the job has run, the end of ctx only stops the wait for further work.
	failed := func(err error) error {
		switch {
		case !ran:
			return err
		case errors.Is(err, ctx.Err()):
			return jobErr
		}
		return errors.Join(jobErr, err)
	}
	for c := (change{key: j.key, spec: j.schedule.String(), seed: adopt, apply: adopt}); ; c.apply = func(*state) {} {
		if s.added(j.key) != j {
			return cmp.Or(jobErr, fmt.Errorf("%w: %q", ErrUnknownJob, j.name))
		}
		select {
		case w.turn <- struct{}{}:
		case <-ctx.Done():
			return failed(ctx.Err())
		}
		if jobErr == nil && w.overtaken(tick) {
			<-w.turn
			return nil
		}
		st, err := s.ledger.update(ctx, c)
		if <-w.turn; err != nil {
			return failed(err)
		}
		pending, next := st.firstPending(), st.next()
		owed := !st.paused && !st.removed() && !next.IsZero() && !next.After(tick)
		retryNow := pending != nil && !st.removed() && !pending.Start.After(st.now)
		switch {
		case owed || retryNow && !st.blocked(j):
			x := &execution{Scheduler: s, job: j, limit: tick, stopping: ctx, work: working, observe: func(*state) {}}
			if err = w.recoverAll(ctx, st); err == nil {
				err = x.run()
			}
			if x.ran {
				if ran, jobErr = true, x.jobErr; err == nil && ctx.Err() != nil {
					return jobErr // it ended during the grace period
				}
				backoff.Reset()
			}
		case pending == nil || jobErr == nil: // only the instance that failed waits to retry
			return jobErr
		}
		if err != nil && !errors.Is(err, lock.ErrBusy) && !errors.Is(err, lock.ErrFull) {
			return failed(err)
		}
		if err := backoff.Wait(ctx); err != nil {
			return failed(err)
		}
	}
}

// awaitHooks ends a call. It waits longer at a shutdown, as the program may then exit.
func (s *Scheduler) awaitHooks(ctx context.Context) {
	if ctx.Err() != nil {
		s.config.hooks.Flush(context.WithoutCancel(ctx))
	} else {
		s.config.hooks.Settle()
	}
}

// overtaken notes a call for a tick that is due, and reports whether there has
// been one for a later tick.
func (w *Wrapped) overtaken(tick time.Time) bool {
	w.scheduler.mu.Lock()
	defer w.scheduler.mu.Unlock()
	if tick.After(w.newest) {
		w.newest = tick
	}
	return tick.Before(w.newest)
}

func (w *Wrapped) recoverAll(ctx context.Context, st *state) error {
	for _, e := range st.open {
		if e.Outcome == Running {
			if _, err := w.scheduler.recoverRun(ctx, w.job, e); err != nil && !errors.Is(err, lock.ErrBusy) {
				return err
			}
		}
	}
	return nil
}

func (s *Scheduler) awaitClock(ctx context.Context, t time.Time) error {
	for {
		var now time.Time
		err := s.store.Run(ctx, func(c *store.Conn) (err error) {
			now, err = store.Now(ctx, c)
			return err
		})
		if err != nil || !now.Before(t) {
			return err
		}
		if err := pause.For(ctx, t.Sub(now)); err != nil {
			return err
		}
	}
}
