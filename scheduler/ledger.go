package scheduler

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sqllock/sqllock/internal/background"
	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/trouble"
)

var (
	lockJobs       = statement("lock_jobs")
	openRuns       = statement("open_runs")
	existingJobs   = statement("existing_jobs")
	createJobs     = statement("create_jobs")
	saveJobs       = statement("save_jobs")
	deleteJobs     = statement("delete_jobs")
	deleteOpenRuns = statement("delete_open_runs")
	timeRun        = statement("time_run")
)

// The ledger changes jobs' states. Concurrent changes share a transaction, which
// skips the jobs that another instance is changing.
type ledger struct {
	store    *store.Store
	config   *config
	ttl      time.Duration
	specs    specs
	troubles trouble.Reporter
	changes  batch.Batcher[*change]
}

type change struct {
	key string
	// seed, if set, creates a missing job.
	seed func(*state)
	// spec is one that apply may put in force.
	spec string
	// load, if set, reads what apply needs, with the job's row locked.
	load func(context.Context, store.Querier) error
	// apply, if set, may run more than once, and only the last time counts.
	apply func(*state)

	caller context.Context
	result *state
}

var errTryAgain = errors.New("sqllock: the job's row is locked or has just been made")

func newLedger(s *store.Store, c *config, ttl time.Duration) *ledger {
	l := &ledger{store: s, config: c, ttl: ttl}
	l.changes = batch.Batcher[*change]{Tasks: background.New(), Run: l.run}
	return l
}

// patience bounds one exchange with the database.
func (l *ledger) patience() time.Duration { return min(max(l.ttl, 3*time.Second), 10*time.Second) }

// update returns the state after the change. After an error, the change may
// or may not have been made.
func (l *ledger) update(ctx context.Context, c change) (*state, error) {
	c.caller = ctx
	backoff := pause.Polling()
	for {
		try := c
		if err := l.changes.Do(ctx, &try); err == nil {
			return try.result, nil
		} else if !errors.Is(err, errTryAgain) && !store.Is(err, store.LockTimeout) {
			return nil, err
		}
		if err := backoff.Wait(ctx); err != nil {
			return nil, err
		}
	}
}

func (l *ledger) run(ctx context.Context, calls []*batch.Call[*change]) {
	slices.SortStableFunc(calls, func(a, b *batch.Call[*change]) int { return strings.Compare(a.Item.key, b.Item.key) })
	var changes []*change // one for each job, so that results share nothing
	for _, call := range calls {
		if len(changes) == 0 || changes[len(changes)-1].key != call.Item.key {
			changes = append(changes, call.Item)
		}
	}
	var unknown []*change
	var inDoubt error
	err := l.store.Run(ctx, func(c *store.Conn) error {
		committing := false
		err := c.Tx(ctx, l.ttl, func() error {
			err := l.transact(ctx, c, changes)
			committing = err == nil
			return err
		})
		if committing && store.Is(err, store.Broken) {
			inDoubt, err = err, nil // not every change is safe to repeat
		}
		return err
	})
	if err = cmp.Or(inDoubt, err); err != nil {
		batch.Answer(calls, err)
		return
	}
	if absent := slices.DeleteFunc(changes, func(c *change) bool { return c.result != nil }); len(absent) > 0 {
		err = l.store.Run(ctx, func(c *store.Conn) (err error) {
			return c.Tx(ctx, l.ttl, func() error {
				unknown, err = l.create(ctx, c, absent)
				return err
			})
		})
	}
	for _, call := range calls {
		switch c := call.Item; {
		case c.result != nil:
			l.report(ctx, c.result)
			call.Answer(nil)
		case slices.Contains(unknown, c):
			call.Answer(ErrUnknownJob)
		default:
			call.Answer(cmp.Or(err, errTryAgain))
		}
	}
}

func keysOf(changes []*change) stmt.Bytes {
	return column[stmt.Bytes](changes, func(c *change) string { return c.key })
}

func (l *ledger) transact(ctx context.Context, c *store.Conn, changes []*change) error {
	states, err := l.readStates(ctx, c, stateQueries{lockJobs, openRuns, storedOf}, keysOf(changes))
	if err != nil {
		return err
	}
	now, err := store.Now(ctx, c)
	if err != nil {
		return err
	}
	if err := readBeforeRespec(ctx, c, states, changes); err != nil {
		return err
	}
	var touched []*state
	for _, change := range changes {
		st := states[change.key]
		if change.caller.Err() != nil {
			st = nil // it could land after the caller's next change
		}
		change.result = st
		if st == nil {
			continue
		}
		st.now, touched = now, append(touched, st)
		if err := l.prepare(ctx, c, st, change); err != nil {
			return err
		}
		if change.apply != nil {
			change.apply(st)
		}
	}
	if err := dropRepeats(ctx, c, touched); err != nil {
		return err
	}
	var started []*entry
	for _, st := range touched {
		if st.started != nil {
			started = append(started, st.started)
		}
	}
	if err := findPrevious(ctx, c, started); err != nil {
		return err
	}
	return l.save(ctx, c, touched, now)
}

// readBeforeRespec reads the recent records of the jobs whose spec may be about to change.
func readBeforeRespec(ctx context.Context, c *store.Conn, states map[string]*state, changes []*change) error {
	const size = 16
	var changing []string
	for _, change := range changes {
		st, spec := states[change.key], change.spec
		if st != nil && st.stored != nil {
			spec = st.stored.spec
		}
		if st != nil && spec != "" && spec != st.spec {
			changing = append(changing, st.key)
		}
	}
	recent, err := readRecent(ctx, c, changing, size, true)
	for key, entries := range recent {
		states[key].recent = entries
	}
	return err
}

// prepare brings a state into line with the clock and with its stored schedule.
func (l *ledger) prepare(ctx context.Context, c *store.Conn, st *state, change *change) error {
	if err := l.rewind(ctx, c, st); err != nil {
		return err
	}
	if st.stored != nil {
		st.follow(l.specs.get(st.stored.spec))
	}
	if change.load == nil {
		return nil
	}
	return change.load(ctx, c)
}

func (l *ledger) save(ctx context.Context, c *store.Conn, touched []*state, now time.Time) error {
	var changed []*state
	var written []*entry
	var deleted, dropped stmt.Bytes
	followed := map[string]*stored{}
	for _, st := range touched {
		for _, e := range st.timed {
			r, err := c.Exec(ctx, timeRun, []byte(e.key()), e.owner, e.Start.Add(e.Duration).UnixMicro(), now.Add(l.config.history).UnixMicro())
			if err != nil {
				return err
			}
			if r.Rows == 0 {
				st.timed = nil // it did not commit, and has been recorded as crashed
			}
		}
		written, dropped = append(written, st.written...), append(dropped, column[stmt.Bytes](st.dropped, (*entry).key)...)
		for _, e := range slices.Concat(st.written, st.timed) {
			if e.Outcome == Succeeded && !st.over() {
				written = append(written, successOf(e, l.config.history))
			}
		}
		if st.over() {
			deleted, dropped = append(deleted, st.key), append(dropped, successKey(st.key))
		} else if st.changed {
			st.version = max(st.version+1, now.UnixMicro()) // rises even if the row is made again
			changed = append(changed, st)
		}
		if st.stored != nil && (st.over() || !st.removed()) {
			followed[st.key] = st.stored
		}
	}
	if err := writeStates(ctx, c, saveJobs, changed); err != nil {
		return err
	}
	for some := range slices.Chunk(dropped, 256) {
		if _, err := c.Exec(ctx, deleteRuns, some); err != nil {
			return err
		}
	}
	if err := writeEntries(ctx, c, written, now.Add(l.config.history)); err != nil {
		return err
	}
	for _, st := range []*stmt.Statement{deleteJobs, deleteOpenRuns} {
		if len(deleted) == 0 {
			break
		} else if _, err := c.Exec(ctx, st, deleted); err != nil {
			return err
		}
	}
	return applied(ctx, c, followed)
}

// create makes the rows that are missing, and returns the changes that have neither
// a seed nor a stored schedule for theirs.
//
// A stored schedule is deleted only under the lock on its job's row, so one that has
// been removed gets a row too. If it is still there once the row is ours, the row
// cannot outlive it.
func (l *ledger) create(ctx context.Context, c *store.Conn, absent []*change) (unknown []*change, err error) {
	var locked []string
	if err := c.Query(ctx, existingJobs, store.Collect(&locked), keysOf(absent)); err != nil {
		return nil, err
	}
	schedules, err := readStored(ctx, c, storedOf, keysOf(absent))
	if err != nil {
		return nil, err
	}
	now, err := store.Now(ctx, c)
	if err != nil {
		return nil, err
	}
	var fresh []*state
	var fromStored stmt.Bytes
	for _, change := range absent {
		if slices.Contains(locked, change.key) {
			continue
		}
		st, s := &state{key: change.key, now: now, version: now.UnixMicro()}, schedules[change.key]
		switch {
		case s != nil:
			st.spec, st.schedule, st.lastTick = s.spec, l.specs.get(s.spec), s.specChanged
			if s.specChanged.After(now) { // the clock has been set back
				st.lastTick = now
			}
			fresh, fromStored = append(fresh, st), append(fromStored, st.key)
		case change.seed == nil:
			unknown = append(unknown, change)
		default:
			change.seed(st)
			fresh = append(fresh, st)
		}
	}
	if err := writeStates(ctx, c, createJobs, fresh); err != nil || len(fromStored) == 0 {
		return unknown, err
	}
	schedules, err = readStored(ctx, c, storedOf, fromStored)
	if err == nil && len(schedules) < len(fromStored) {
		err = errTryAgain
	}
	return unknown, err
}

func (l *ledger) reportSpec(ctx context.Context, key string, cause error) {
	namespace, name := keys.Decode(key)
	l.troubles.Report(ctx, l.store, l.config.log(), trouble.Subject("job", name, namespace), cause)
}

func (l *ledger) report(ctx context.Context, st *state) {
	spec := st.spec
	if st.stored != nil {
		spec = st.stored.spec
	}
	if _, err := l.specs.read(spec); err != nil && !st.removed() {
		l.reportSpec(ctx, st.key, err)
	}
	if st.rewound > 0 {
		l.config.log().Warn("sqllock: the database's clock has been set back; the job resumes, and the ticks that it ran early do not run again",
			"job", st.name, "by", st.rewound.Round(time.Second))
	}
	for _, e := range slices.Concat(st.written, st.timed) {
		switch e.Outcome {
		case Pending, Running:
			continue
		case Failed, TimedOut, Crashed, Missed:
			l.config.log().Warn("sqllock: a tick did not succeed", "job", e.Job, "tick", e.Tick, "attempt", e.Attempt, "outcome", e.Outcome, "error", e.Error)
		}
		record := e.Record
		if st.stored != nil {
			record.Kind = st.stored.kind
		}
		l.config.hooks.Emit(l.config.log(), record)
	}
}
