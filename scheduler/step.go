package scheduler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
)

// A stepper runs due jobs one at a time, for sqllocktest. It takes the loop's place
// only in choosing them: locks, claims and records are the same. So it is safe beside
// Run, as another instance is.
type stepper struct {
	*Scheduler
	adopted   map[*job]bool
	backoff   pause.Backoff
	busySince time.Time // of a lock that no run accounts for
}

func newStepper(s *Scheduler) *stepper {
	return &stepper{Scheduler: s, backoff: pause.AfterRace()}
}

// step is [store.Stepper.Step].
func (s *stepper) step(ctx context.Context) (time.Time, error) {
	s.mu.Lock()
	stopped, added, wasActive := s.hasRun && !s.running, slices.Collect(maps.Values(s.jobs)), len(s.active) > 0
	s.mu.Unlock()
	if stopped {
		return time.Time{}, nil
	}
	if err := s.adoptNew(ctx, added); err != nil {
		return time.Time{}, err
	}
	states, now, err := s.read(ctx)
	if err != nil {
		return time.Time{}, err
	}

	var first *job
	var next time.Time
	for _, st := range states {
		j := s.jobFor(st)
		switch due := st.due(); {
		case st.stored != nil && st.stored.pending && !st.running():
			if _, err := s.ledger.update(ctx, change{key: st.key}); !errors.Is(err, ErrUnknownJob) {
				return now, err
			}
			return now, nil
		case j == nil:
		case st.running():
			return now, s.awaitRun(ctx, j, st)
		case !due.IsZero() && (first == nil || cmp.Or(due.Compare(next), cmp.Compare(j.name, first.name)) < 0):
			first, next = j, due
		}
	}
	s.mu.Lock()
	active := wasActive || len(s.active) > 0
	s.mu.Unlock()
	switch {
	case active: // Run has yet to report a run, or to release its lock
		return now, s.backoff.Wait(ctx)
	case first != nil && !next.After(now):
		return now, s.execute(ctx, first)
	}
	s.backoff.Reset()
	s.busySince = time.Time{}
	s.config.hooks.Flush(ctx)
	return next, nil
}

// fire is [store.Stepper.Fire].
func (s *stepper) fire(ctx context.Context, name string) (tick time.Time, err error) {
	s.mu.Lock()
	added := slices.Collect(maps.Values(s.jobs))
	s.mu.Unlock()
	if err := s.adoptNew(ctx, added); err != nil {
		return tick, err
	}
	st, err := s.ledger.update(ctx, change{key: s.jobKey(name), apply: func(st *state) {
		tick = (time.Time{})
		if s.jobFor(st) != nil && !st.paused && !st.removed() {
			tick = st.bringForward()
		}
	}})
	switch {
	case errors.Is(err, ErrUnknownJob):
		return time.Time{}, nil
	case err == nil && st.paused:
		return time.Time{}, fmt.Errorf("job %q is paused", name)
	}
	return tick, err
}

// adoptNew puts in force the schedule of each job that has been added since the last step.
func (s *stepper) adoptNew(ctx context.Context, added []*job) error {
	adopted := map[*job]bool{}
	for _, j := range added {
		adopted[j] = true
		if j.wrapped || s.adopted[j] {
			continue
		}
		adopt := func(st *state) {
			if st.stored == nil {
				st.adopt(j.schedule, st.now)
			}
		}
		if _, err := s.ledger.update(ctx, change{key: j.key, spec: j.schedule.String(), seed: adopt, apply: adopt}); err != nil {
			return err
		}
	}
	s.adopted = adopted
	return nil
}

// read returns every job, with a bare state for a stored schedule that has no row yet.
func (s *stepper) read(ctx context.Context) (states map[string]*state, now time.Time, err error) {
	after, before := keys.Namespace(s.namespace)
	err = s.store.Run(ctx, func(c *store.Conn) (err error) {
		var changed []string
		if err := c.Query(ctx, changedKeys, store.Collect(&changed), after, before, int64(upkeepBatch)); err != nil {
			return err
		}
		if states, err = s.ledger.readStates(ctx, c, stateQueries{allJobs, allOpenRuns, allStored}, after, before); err != nil {
			return err
		}
		for _, key := range changed {
			states[key] = cmp.Or(states[key], &state{key: key, stored: &stored{pending: true}})
		}
		now, err = store.Now(ctx, c)
		return err
	})
	return states, now, err
}

func (s *stepper) jobFor(st *state) *job {
	s.mu.Lock()
	defer s.mu.Unlock()
	if st.stored != nil {
		return s.resolve(st.key, st.stored.kind)
	}
	return s.resolve(st.key, "")
}

// awaitRun waits a moment for a run in progress, or records it as crashed.
func (s *stepper) awaitRun(ctx context.Context, j *job, st *state) error {
	e := st.open[slices.IndexFunc(st.open, func(e *entry) bool { return e.Outcome == Running })]
	s.mu.Lock()
	ours := s.active[e.owner]
	s.mu.Unlock()
	if !ours {
		if _, err := s.recoverRun(ctx, j, e); !errors.Is(err, lock.ErrBusy) && !errors.Is(err, ErrUnknownJob) {
			return err
		}
	}
	return s.backoff.Wait(ctx)
}

func (s *stepper) execute(ctx context.Context, j *job) error {
	x := s.newExecution(ctx, ctx, j)
	x.postpone = func() time.Duration { return maxPostponement }
	switch err := x.run(); {
	case errors.Is(err, lock.ErrBusy):
		s.busySince = cmp.Or(s.busySince, time.Now())
		if time.Since(s.busySince) > s.ledger.patience() {
			s.busySince = time.Time{}
			return fmt.Errorf("job %q is due, but something else keeps its lock: %w", j.name, err)
		}
		return s.backoff.Wait(ctx)
	case err != nil && !errors.Is(err, ErrUnknownJob):
		return fmt.Errorf("job %q: %w", j.name, err)
	}
	s.busySince = time.Time{}
	return nil
}
