package scheduler

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
)

// ErrUnknownJob reports a name that no job has.
var ErrUnknownJob = errors.New("sqllock: no such job")

// ErrChanged is the refusal of RunNowIf, RerunIf and ResumeIf.
var ErrChanged = errors.New("sqllock: that has been done or undone since the job was listed")

// ErrRerunRefused reports a time that is no past tick of the job, or a tick whose
// rerun is in progress.
var ErrRerunRefused = errors.New("sqllock: rerun refused")

// A Run is one attempt at one tick.
type Run struct {
	Job string
	// Tick is the scheduled time in UTC, or the time of a call to RunNow.
	Tick time.Time
	// Previous is the last tick before this one that succeeded, in UTC, or zero. A job that
	// covers the time from there to Tick misses nothing after a failure, a pause or an outage.
	Previous time.Time
	// Location is the zone of the schedule.
	Location *time.Location
	// Attempt counts from 1.
	Attempt int
	// Arg is that of the stored schedule, if the job is one.
	Arg string
	// OnDemand means that RunNow or Rerun asked for the run.
	OnDemand bool
}

// A Scheduler runs jobs. Its methods are safe for concurrent use.
type Scheduler struct {
	store     *store.Store
	locker    *lock.Locker // nil if it only manages
	namespace string
	config    config
	ledger    *ledger
	key       string        // of this instance's registration
	wake      chan struct{} // tells Run that something has changed

	mu               sync.Mutex
	jobs             map[string]*job // by key
	kinds            map[string]*job
	pages            []*page
	unsettled        map[string]struct{} // the keys of added jobs whose rows Run has yet to check
	lookAt           time.Time           // when Run is to poll
	rescan           bool                // for overdue work that it had no function for
	anyTransactional bool
	active           map[string]bool // the owner ids of this instance's runs
	running, hasRun  bool

	// The latest reading of what instances have announced, for Find and Jobs.
	othersMu sync.Mutex
	others   announced
}

// New returns a scheduler that keeps its records in db and takes a lock for each
// run from locker, whose namespace it shares.
func New(db *sqldb.DB, locker *lock.Locker, opts ...Option) (*Scheduler, error) {
	if db == nil || locker == nil {
		return nil, errors.New("sqllock: scheduler.New needs a database handle and a locker")
	}
	s, err := newScheduler(db, locker.Namespace(), locker.TTL(), opts)
	if err != nil {
		return nil, err
	}
	s.locker = locker
	s.store.UseWith(locker)
	stepper := newStepper(s)
	s.store.Offer(locker, store.Stepper{Step: stepper.step, Fire: stepper.fire})
	return s, nil
}

// Manage returns a scheduler for a program that only looks at a namespace's jobs, and
// controls or stores them. It cannot run any, writes only when told to, and needs no closing.
func Manage(db *sqldb.DB, namespace string) (*Scheduler, error) {
	if err := keys.CheckNamespace(namespace); err != nil {
		return nil, fmt.Errorf("sqllock: %w", err)
	}
	return newScheduler(db, namespace, held.DefaultTTL, nil)
}

var errOnlyManages = errors.New("sqllock: a scheduler from Manage runs no jobs; use scheduler.New")

func newScheduler(db *sqldb.DB, namespace string, ttl time.Duration, opts []Option) (*Scheduler, error) {
	s := &Scheduler{
		store:     store.Of(db),
		namespace: namespace,
		others:    newAnnounced(),
		config:    defaultConfig,
		key:       keys.Within(namespace, rand.Text()),
		wake:      make(chan struct{}, 1),
		jobs:      map[string]*job{},
		kinds:     map[string]*job{},
		unsettled: map[string]struct{}{},
		active:    map[string]bool{},
	}
	for _, o := range opts {
		if err := o(&s.config); err != nil {
			return nil, fmt.Errorf("sqllock: %w", err)
		}
	}
	if err := s.store.Require("the scheduler", 2); err != nil {
		return nil, err
	}
	s.ledger = newLedger(s.store, &s.config, ttl)
	return s, nil
}

// Add adds a job, before or during Run. See [Parse] for the spec. The job runs at
// most once for each tick: one whose process dies is recorded as crashed, and
// repeated only under [WithRetries].
func (s *Scheduler) Add(name, spec string, fn func(context.Context, Run) error, opts ...JobOption) error {
	_, err := s.add(&job{name: name, fn: fn}, spec, opts)
	return err
}

// AddTx adds a job whose writes land exactly once. They commit in tx together
// with the tick's completion, behind the fence, and another instance redoes a
// tick that crashed, up to three crashes. A failure is retried until the next tick, or as
// [WithRetries] says. fn is also called again after a conflict or a long wait for a
// lock, so it should have no effect outside tx.
func (s *Scheduler) AddTx(name, spec string, fn func(context.Context, *sql.Tx, Run) error, opts ...JobOption) error {
	_, err := s.add(s.inTransaction(&job{name: name}, fn), spec, opts)
	return err
}

func (s *Scheduler) add(j *job, spec string, opts []JobOption) (_ *job, err error) {
	if s.locker == nil {
		return nil, errOnlyManages
	}
	if err := j.configure("job name", j.name, opts); err != nil {
		return nil, err
	}
	if j.schedule, err = Parse(spec); err != nil {
		return nil, err
	}
	j.key = s.jobKey(j.name)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.jobs[j.key] != nil {
		return nil, fmt.Errorf("sqllock: job %q has already been added", j.name)
	}
	s.announce(j.name)
	s.jobs[j.key] = j
	if !j.wrapped {
		s.list(j)
		s.unsettleLocked(j.key)
		s.learned(j)
	}
	return j, nil
}

// Remove stops this instance from starting a job. A run in progress goes on.
// To delete the job from the cluster, see [Scheduler.Unschedule].
func (s *Scheduler) Remove(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.jobs[s.jobKey(name)] == nil {
		return fmt.Errorf("%w: %q", ErrUnknownJob, name)
	}
	s.unlist(s.jobs[s.jobKey(name)])
	delete(s.jobs, s.jobKey(name))
	s.lookBy(time.Now())
	return nil
}

// announce has the metrics of a job, or of a kind, start at zero.
func (s *Scheduler) announce(name string) {
	if known := s.store.Options().OnJob; known != nil {
		known(name)
	}
}

func (s *Scheduler) added(key string) *job {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.jobs[key]
}

func (s *Scheduler) jobKey(name string) string { return keys.Within(s.namespace, name) }

// resolve returns the job that this instance would run for a row, or nil. It,
// learned and lookBy are called with the mutex held.
func (s *Scheduler) resolve(key, kind string) *job {
	if handler := s.kinds[kind]; handler != nil {
		j := *handler
		_, j.name = keys.Decode(key)
		j.key = key
		return &j
	}
	if j := s.jobs[key]; j != nil && !j.wrapped {
		return j
	}
	return nil
}

func (s *Scheduler) learned(j *job) {
	s.rescan, s.anyTransactional = true, s.anyTransactional || j.transactional
	s.lookBy(time.Now())
}

// lookBy has Run poll no later than t.
func (s *Scheduler) lookBy(t time.Time) {
	if t.Before(s.lookAt) {
		s.lookAt = t
		s.nudge()
	}
}

func (s *Scheduler) lookIn(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lookBy(time.Now().Add(d))
}

func (s *Scheduler) lookSoon() { s.lookIn(0) }

func (s *Scheduler) nudge() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}
