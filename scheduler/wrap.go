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
	err := w.RunContext(context.Background())
	stoppedByClose := errors.Is(err, lock.ErrClosed) && errors.Is(err, context.Canceled)
	if err != nil && !stoppedByClose {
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
//
// Once ctx has ended it starts nothing, and a running job has the grace period. If the job
// has not run, RunTick returns the context's error, and the tick is left to other instances
// or to catching up. A client's Close stops a call in the same way, with [lock.ErrClosed].
// A client also gives up on a job that ignores its context, as Run does.
func (w *Wrapped) RunTick(ctx context.Context, tick time.Time) error {
	around := w.scheduler.store.Options().AroundTick
	if around == nil {
		return w.runTick(ctx, tick)
	}
	return around(ctx, func(ctx context.Context) error { return w.runTick(ctx, tick) })
}

func (w *Wrapped) runTick(ctx context.Context, tick time.Time) error {
	s, j := w.scheduler, w.job
	defer s.store.Use()(context.WithoutCancel(ctx))
	defer s.awaitHooks(ctx)
	working, cancel := work.Graced(ctx, s.config.grace)
	defer cancel()
	if err := s.awaitClock(ctx, tick); err != nil {
		return err
	}
	w.noteCall(tick)
	c := &tickCall{Wrapped: w, tick: tick, working: working, backoff: pause.InOutageWithin(s.ledger.ttl)}
	for {
		if s.added(j.key) != j {
			return cmp.Or(c.jobErr, fmt.Errorf("%w: %q", ErrUnknownJob, j.name))
		}
		done, err := c.advance(ctx)
		if done {
			return c.jobErr
		}
		if err == nil {
			err = c.backoff.Wait(ctx)
		}
		if err != nil {
			return c.failure(ctx, err)
		}
	}
}

// A tickCall is one call of RunTick.
type tickCall struct {
	*Wrapped
	tick    time.Time
	working context.Context // the job's, which outlasts the caller's by the grace period
	backoff pause.Backoff

	adopted bool // the job's row has been given its spec
	ran     bool
	jobErr  error // of the latest run
}

// advance looks at the job's row, and runs what is due. It reports whether nothing is left to wait for.
func (c *tickCall) advance(ctx context.Context) (done bool, err error) {
	st, overtaken, err := c.look(ctx)
	if overtaken || err != nil {
		return overtaken, err
	}
	if !c.isOwed(st) && !c.mayRetry(st) {
		// Only the instance that failed waits to retry.
		return st.firstPending() == nil || c.jobErr == nil, nil
	}

	x := c.scheduler.newExecution(ctx, c.working, c.job)
	x.limit = c.tick
	x.abandon = c.scheduler.store.Options().AroundTick != nil // or it could hold up its client's Close
	err = c.recoverAll(ctx, st)
	if err == nil {
		err = x.run()
	}
	if x.ran {
		c.ran, c.jobErr = true, x.jobErr
		c.backoff.Reset()
	}
	if errors.Is(err, lock.ErrBusy) || errors.Is(err, lock.ErrFull) {
		return false, nil
	}
	endedInGrace := x.ran && err == nil && ctx.Err() != nil
	return endedInGrace, err
}

// look reads the job's row in its turn, unless a call for a later tick will account for this one.
func (c *tickCall) look(ctx context.Context) (st *state, overtaken bool, err error) {
	select {
	case c.turn <- struct{}{}:
	case <-ctx.Done():
		return nil, false, ctx.Err()
	}
	defer func() { <-c.turn }()
	if c.jobErr == nil && c.isOvertaken(c.tick) {
		return nil, true, nil
	}
	adopt := func(st *state) {
		if st.stored == nil {
			st.adopt(c.job.schedule, c.tick.Add(-time.Microsecond))
		}
	}
	update := change{key: c.job.key, spec: c.job.schedule.String(), seed: adopt, apply: adopt}
	if c.adopted {
		update.apply = func(*state) {}
	}
	c.adopted = true
	st, err = c.scheduler.ledger.update(ctx, update)
	return st, false, err
}

func (c *tickCall) isOwed(st *state) bool {
	next := st.next()
	return !st.paused && !st.removed() && !next.IsZero() && !next.After(c.tick)
}

func (c *tickCall) mayRetry(st *state) bool {
	pending := st.firstPending()
	return pending != nil && !st.removed() && !pending.Start.After(st.now) && !st.blocked(c.job)
}

// failure is the call's result after err. Once the job has run, the end of ctx only stops
// the wait for further work.
func (c *tickCall) failure(ctx context.Context, err error) error {
	switch {
	case !c.ran:
		return err
	case errors.Is(err, ctx.Err()), errors.Is(c.jobErr, err):
		return c.jobErr
	}
	return errors.Join(c.jobErr, err)
}

// awaitHooks ends a call. It waits longer at a shutdown, as the program may then exit.
func (s *Scheduler) awaitHooks(ctx context.Context) {
	if ctx.Err() != nil {
		s.config.hooks.Flush(context.WithoutCancel(ctx))
	} else {
		s.config.hooks.Settle()
	}
}

// noteCall is for a tick that is due.
func (w *Wrapped) noteCall(tick time.Time) {
	w.scheduler.mu.Lock()
	defer w.scheduler.mu.Unlock()
	w.newest = later(w.newest, tick)
}

// isOvertaken reports whether there has been a call for a later tick.
func (w *Wrapped) isOvertaken(tick time.Time) bool {
	w.scheduler.mu.Lock()
	defer w.scheduler.mu.Unlock()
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
