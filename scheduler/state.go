package scheduler

import (
	"cmp"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/host"
	"github.com/sqllock/sqllock/internal/keys"
)

// A state is one job's row with its open entries. Its methods are the
// scheduler's rules. They run while the row is locked, and do no I/O.
type state struct {
	name, key string
	spec      string
	schedule  Schedule  // zero if this build cannot read spec
	lastTick  time.Time // every tick up to here is accounted for
	paused    bool
	version   int64
	open      []*entry
	stored    *stored  // nil for a job that was added
	recent    []*entry // its latest records, read only when its spec is to change

	now     time.Time // by the database
	changed bool
	claimed *entry // the first attempt at a tick, if one has just been claimed
	started *entry // any attempt that has just been claimed
	rewound time.Duration
	written []*entry
	dropped []*entry // to be deleted
	timed   []*entry // completed by the job's own transaction, but for the duration
}

// next returns the first tick not yet accounted for, or zero.
func (st *state) next() time.Time { return st.schedule.Next(st.lastTick).UTC() }

func (st *state) write(e *entry) *entry {
	st.changed = true
	if !slices.Contains(st.written, e) {
		st.written = append(st.written, e)
	}
	st.open = slices.DeleteFunc(st.open, func(other *entry) bool { return other == e })
	if e.open() {
		st.open = append(st.open, e)
	}
	return e
}

func (st *state) drop(e *entry) {
	same := func(other *entry) bool { return other.key() == e.key() }
	st.open, st.written = slices.DeleteFunc(st.open, same), slices.DeleteFunc(st.written, same)
	st.dropped, st.changed = append(st.dropped, e), true
}

func (st *state) newEntry(tick time.Time, attempt int, outcome Outcome) *entry {
	return st.write(&entry{jobKey: st.key, Record: Record{
		Job: st.name, Tick: tick, LastTick: tick, Attempt: attempt, Instance: host.Label(), Start: st.now, Outcome: outcome,
	}})
}

// account records the ticks up to until, in one record, without running them.
func (st *state) account(until time.Time, outcome Outcome) {
	if first := st.next(); !first.IsZero() && !first.After(until) {
		st.lastTick = st.schedule.latest(until).UTC()
		e := st.newEntry(first, 0, outcome)
		e.LastTick = st.lastTick
		if e.LastTick.After(first) && len(st.spec) <= keys.MaxKey {
			e.Spec, e.lockName = st.spec, st.spec
		}
	}
}

// leaveLatest takes the overdue ticks up to until off the schedule. The latest may still
// be caught up on, and the others are missed.
func (st *state) leaveLatest(until time.Time) {
	if next := st.next(); next.IsZero() || next.After(until) {
		return
	}
	tick := st.schedule.latest(until).UTC()
	st.account(tick.Add(-time.Second), Missed)
	st.lastTick = tick
	st.newEntry(tick, 1, Pending)
}

// passOver records that a tick which was left over is not going to run.
func (st *state) passOver(e *entry, outcome Outcome) {
	st.drop(e)
	st.newEntry(e.Tick, 0, outcome)
}

// outlived reports whether the job was removed, and came back, during a run.
func (st *state) outlived(e *entry) bool {
	return st.stored != nil && st.stored.cameBack.After(e.Start) && !st.stored.cameBack.After(st.now)
}

func (st *state) removed() bool { return st.stored != nil && st.stored.removed }

// over reports whether the job has been unscheduled, and its last run has ended.
func (st *state) over() bool { return st.removed() && !st.running() }

func (st *state) running() bool {
	return slices.ContainsFunc(st.open, func(e *entry) bool { return e.Outcome == Running })
}

// pause leaves what was overdue before it to the rules for catching up.
func (st *state) pause() {
	if st.paused {
		return
	}
	st.leaveLatest(st.now)
	for _, e := range slices.Clone(st.open) {
		if e.leftOver() && !e.Tick.After(st.now) {
			e.Start = later(st.now, e.Tick.Add(time.Microsecond)) // by which resume knows it
			st.write(e)
		}
	}
	st.paused, st.changed = true, true
}

func (st *state) resume() {
	if !st.paused {
		return
	}
	for _, e := range slices.Clone(st.open) {
		if e.leftOver() && e.Start.Equal(e.Tick) && !e.Tick.After(st.now) {
			st.passOver(e, Paused)
		}
	}
	st.account(st.now, Paused)
	st.paused, st.changed = false, true
}

func (st *state) runNow() {
	waiting := func(e *entry) bool {
		rerun := e.Tick.Nanosecond() == 0 && e.Tick.Before(e.Start) // a schedule's ticks are whole seconds
		return e.OnDemand && e.Outcome == Pending && e.Attempt == 1 && !rerun
	}
	if !slices.ContainsFunc(st.open, waiting) {
		st.newEntry(st.now, 1, Pending).OnDemand = true
	}
}

// bringForward makes the next tick due now, and returns it.
func (st *state) bringForward() time.Time {
	tick := st.next()
	if !tick.IsZero() {
		st.lastTick = tick
		st.newEntry(tick, 1, Pending)
	}
	return tick
}

// postpone takes back a claim whose function was never called, so that it is no attempt.
func (st *state) postpone(e *entry, delay time.Duration) {
	e.Outcome, e.Start = Pending, st.now.Add(delay)
	st.write(e)
}

func (st *state) runningAs(owner string) *entry {
	if i := slices.IndexFunc(st.open, func(e *entry) bool { return e.Outcome == Running && e.owner == owner }); i >= 0 {
		return st.open[i]
	}
	return nil
}

func (st *state) blocked(j *job) bool { return !j.overlap && st.running() }

// firstPending returns the pending entry that may start first.
func (st *state) firstPending() (first *entry) {
	for _, e := range st.open {
		if e.Outcome == Pending && (!st.paused || e.OnDemand) && (first == nil || cmp.Or(e.Start.Compare(first.Start), e.Tick.Compare(first.Tick)) < 0) {
			first = e
		}
	}
	return first
}

// due returns when there is next something to start, or zero.
func (st *state) due() (t time.Time) {
	if !st.paused {
		t = st.next()
	}
	if e := st.firstPending(); e != nil && (t.IsZero() || e.Start.Before(t)) {
		return e.Start
	}
	return t
}

// claim starts what is due first, if anything, leaving ticks after limit alone.
func (st *state) claim(j *job, owner, lockName string, limit time.Time) *entry {
	if e := st.runningAs(owner); e != nil {
		st.started = e
		return e // claimed by a transaction whose answer was lost
	}
	if st.blocked(j) || st.removed() || j.kind != "" && (st.stored == nil || st.stored.kind != j.kind) {
		return nil
	}
	for _, e := range slices.Clone(st.open) {
		if !st.paused && e.leftOver() && st.now.Sub(e.Tick) >= st.window(j, e.Tick) {
			st.passOver(e, Missed)
		}
	}
	e := st.firstPending()
	if e == nil || e.Start.After(st.now) {
		e = st.claimTick(j, limit)
		if e == nil {
			return nil
		}
	}
	e.Outcome, e.Start, e.Instance = Running, st.now, host.Label()
	e.owner, e.lockName, e.transactional = owner, lockName, j.transactional
	st.started = e
	return st.write(e)
}

func (st *state) claimTick(j *job, limit time.Time) *entry {
	if limit.IsZero() || limit.After(st.now) {
		limit = st.now
	}
	tick := st.next()
	if st.paused || tick.IsZero() || tick.After(limit) {
		return nil
	}
	if oldest := st.now.Add(-st.window(j, tick)); !tick.After(oldest) {
		tick = st.schedule.Next(oldest)
	}
	if tick.After(limit) {
		st.account(limit, Missed)
		return nil
	}
	beyond := tick
	for n := 0; n < j.catchUp && !beyond.After(limit); n++ {
		beyond = st.schedule.Next(beyond)
	}
	if !beyond.After(limit) { // more are overdue than it catches up on
		tick = st.schedule.latest(limit)
		for range j.catchUp - 1 {
			tick = st.schedule.latest(tick.Add(-time.Second))
		}
	}
	st.account(tick.Add(-time.Second), Missed)
	st.lastTick = tick.UTC()
	st.claimed = st.newEntry(st.lastTick, 1, Running)
	return st.claimed
}

// window is how overdue a tick may be and still run. oldest is the first that is waiting.
func (st *state) window(j *job, oldest time.Time) time.Duration {
	switch {
	case j.window > 0:
		return j.window
	case st.now.Sub(oldest) < time.Hour || st.schedule.zone == nil:
		return time.Hour
	}
	return max(st.schedule.intervalAt(st.now)/4, time.Hour)
}

// skip accounts for the ticks up to until that found a run in progress. Only the
// instance that runs it can know that. If ticks were already overdue when it
// started, newer ones join that backlog instead. A retry that nobody chose costs no tick.
func (st *state) skip(j *job, run *entry, until time.Time) {
	defaultRetry := run.Attempt > 1 && j.retries.untilNextTick
	if !defaultRetry && !j.overlap && !st.paused && !st.removed() && st.next().After(run.Start) {
		st.account(until, Skipped)
	}
}

// An ending is how an attempt ended, and what its job makes of that.
type ending struct {
	outcome Outcome
	text    string
	took    time.Duration
	retries retries
	stops   int // how many earlier attempts at the tick a shutdown cut short
}

// settle gives a running entry its outcome, and queues the next attempt if one is owed.
func (st *state) settle(e *entry, end ending) {
	if end.outcome == Stopped && !e.transactional && end.retries.Max == 0 {
		end.outcome = Crashed // the tick is lost, so it must show among the failures
	}
	e.Outcome, e.Error, e.Duration = end.outcome, end.text[:min(len(end.text), maxErrorText)], end.took
	st.write(e)

	crashes := e.crashes
	if end.outcome == Crashed {
		crashes++
	}
	delay, owed := end.retries.After(results[end.outcome], e.Attempt-end.stops, crashes, e.transactional)
	switch end.outcome {
	case Stopped:
		delay, owed = 0, true
	case Failed, TimedOut:
		tooLate := end.retries.untilNextTick && st.overtakenBy(e, st.now.Add(delay))
		owed = owed && !tooLate
	}
	if !owed || st.outlived(e) {
		return
	}
	retry := st.newEntry(e.Tick, e.Attempt+1, Pending)
	retry.OnDemand, retry.Start, retry.crashes = e.OnDemand, st.now.Add(delay), crashes
}

// overtakenBy reports whether the tick after a run's has come by t.
func (st *state) overtakenBy(e *entry, t time.Time) bool {
	after := e.Tick
	if e.OnDemand {
		after = e.Start
	}
	next := st.schedule.Next(after)
	return !next.IsZero() && !t.Before(next)
}
