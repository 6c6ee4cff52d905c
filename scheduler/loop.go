package scheduler

import (
	"context"
	"errors"
	"time"

	"github.com/sqllock/sqllock/internal/instances"
	"github.com/sqllock/sqllock/internal/loops"
	"github.com/sqllock/sqllock/internal/reap"
	"github.com/sqllock/sqllock/internal/work"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
)

const (
	// pollInterval is how soon an idle instance sees what another has changed.
	pollInterval = 2 * time.Second
	// pollGap is the least time between two polls.
	pollGap = 50 * time.Millisecond
)

// A loop decides what to try. It keeps no view of the jobs: it asks the database
// what is due. An answer may be stale, which costs only a wasted try, since the
// ledger decides what happens.
//
// poll.go asks, due.go finds and starts what is due, and upkeep.go keeps jobs in
// line with their schedules and finds crashed runs.
type loop struct {
	registry
	crew    *work.Crew
	workers *work.Workers

	// These belong to the loop's goroutine.
	clock  time.Time // the database's, as of polled
	polled time.Time
	lines  [2]*line
	upkeep upkeep

	// Under Scheduler.mu.
	tries  map[string]*try // by job key
	proven bool            // a lock has been granted
}

// Run runs the jobs until ctx ends. It then starts no more, waits for running
// jobs, whose locks are still renewed, and returns nil. After the grace period
// their contexts are cancelled, and a third of a TTL later Run releases their
// locks and returns an error.
//
// Run returns an error at once if the tables are missing, and at its first tick if
// the locker is closed or refuses the database. Any other failure, a read-only
// server included, is logged and tried again.
func (s *Scheduler) Run(ctx context.Context) error {
	if s.locker == nil {
		return errOnlyManages
	}
	s.mu.Lock()
	already := s.running
	s.running, s.hasRun = true, true
	if !already {
		for key := range s.jobs {
			s.unsettled[key] = struct{}{}
		}
	}
	s.mu.Unlock()
	if already {
		return errors.New("sqllock: the scheduler is already running")
	}
	defer reap.Use(s.store)(context.WithoutCancel(ctx))

	l := &loop{
		registry: newRegistry(s),
		crew:     work.NewCrew(ctx, s.config.grace),
		workers:  work.NewWorkers(s.store, s.config.workers),
		lines:    [2]*line{newLine(false), newLine(true)},
		upkeep:   upkeep{settling: map[string]bool{}, probing: map[string]bool{}},
		tries:    map[string]*try{},
	}
	l.run()
	instances.Leave(s.store, s.key)
	l.crew.Wait()
	s.ledger.changes.Tasks.Wait(context.WithoutCancel(ctx))
	s.config.hooks.Flush(context.WithoutCancel(ctx)) // outside the mutex, which a hook may need

	s.mu.Lock()
	defer s.mu.Unlock()
	s.running = false
	return l.crew.Err()
}

func (l *loop) run() {
	var wait time.Duration
	l.crew.Run(work.Loop{
		Name: "the scheduler", Store: l.store, Log: l.config.log,
		Round: func() (err error) {
			wait, err = l.step(l.crew.Stopping)
			return err
		},
		Sleep: func() { l.sleep(wait) },
	})
}

func (l *loop) sleep(d time.Duration) {
	if d > 0 {
		select {
		case <-time.After(d):
		case <-l.wake:
		case <-l.crew.Stopping.Done():
		}
	}
}

// step does what there is to do now, and returns how long to sleep.
func (l *loop) step(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, l.ledger.patience())
	defer cancel()
	if l.untilPoll() <= 0 {
		if err := l.poll(ctx); err != nil {
			l.lookIn(0)
			return 0, err
		}
	}
	wait := l.untilPoll()
	for _, line := range l.lines {
		next, err := l.serve(ctx, line)
		if err != nil {
			return 0, err
		}
		wait = min(wait, next)
	}
	return wait, nil
}

func (l *loop) untilPoll() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return max(time.Until(l.lookAt), pollGap-time.Since(l.polled))
}

// now is never ahead of the database, as its clock was read before polled.
func (l *loop) now() time.Time { return l.clock.Add(time.Since(l.polled)) }

// done takes in the error of a goroutine that worked on a job.
func (l *loop) done(name string, err error) {
	l.mu.Lock()
	// The tables were there when Run began. The locker is first tried at a tick.
	worked := l.proven || errors.Is(err, sqldb.ErrNoSchema)
	l.mu.Unlock()
	switch {
	case loops.Ends(err, worked), errors.Is(err, work.ErrAbandoned):
		l.crew.Stop(err)
	case err == nil, errors.Is(err, lock.ErrBusy), errors.Is(err, lock.ErrFull), errors.Is(err, ErrUnknownJob), errors.Is(err, context.Canceled):
	default:
		l.config.log().Warn("sqllock: the scheduler will try a job again", "job", name, "error", err)
	}
	l.nudge()
}
