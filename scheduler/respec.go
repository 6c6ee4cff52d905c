package scheduler

// This file has the rules for a change of spec or zone, without I/O. A change neither
// runs one period twice, nor leaves one without a run. They go by st.recent, since the
// spec may have changed several times since the last run.

import (
	"slices"
	"time"
)

// adopt puts a schedule in force for the ticks after from.
func (st *state) adopt(s Schedule, from time.Time) {
	if st.spec == s.String() {
		return
	}
	st.unskip(from)
	if st.paused {
		st.account(from, Paused)
	}
	old, lastRun := st.schedule, st.lastRun()
	first := s.Next(later(from, st.lastTick))
	leavesGap := first.After(st.now) && leavesPeriodOut(old, s, st.coveredUntil(lastRun), first)

	// An earlier change may have left a tick for a gap that this one closes.
	for _, e := range slices.Clone(st.open) {
		stillNeeded := leavesGap && e.Tick.Before(first)
		if e.leftOver() && e.Tick.After(from) && !stillNeeded {
			st.drop(e)
		}
	}
	fillsGap := func(e *entry) bool { return e.leftOver() && (!st.paused || e.Tick.After(from)) }
	if leavesGap && !slices.ContainsFunc(st.open, fillsGap) {
		st.keepOldTick(from, first)
	}
	st.account(from, Missed)
	st.spec, st.schedule, st.lastTick, st.changed = s.String(), s, later(from, st.lastTick), true
	if repeatsPeriod(old, s, lastRun, first) {
		st.account(first, Skipped)
	}
}

// coveredUntil returns the tick up to which no run is owed: the last run, or one that was
// paused, or the last before the job was made.
func (st *state) coveredUntil(lastRun time.Time) time.Time {
	if st.schedule.zone == nil {
		return lastRun
	}
	covered := lastRun
	for _, e := range slices.Concat(st.recent, st.written) {
		if e.Outcome == Paused {
			covered = later(covered, e.LastTick)
		}
	}
	if covered.IsZero() {
		return st.schedule.latest(st.lastTick)
	}
	return covered
}

// keepOldTick lets one more tick of the old schedule run before first: its latest that
// is overdue, or else its next.
func (st *state) keepOldTick(from, first time.Time) {
	switch next := st.next(); {
	case next.IsZero():
	case !next.After(from):
		st.leaveLatest(from)
	case next.Before(first):
		st.newEntry(next, 1, Pending).Start = next
	}
}

// unskip takes back the skipping of a tick that has yet to come, as that was for another schedule.
func (st *state) unskip(from time.Time) {
	for _, e := range st.recent {
		if e.Outcome == Skipped && e.Tick.Equal(st.lastTick) && e.Tick.After(later(from, st.now)) {
			st.drop(e)
			st.lastTick = from
		}
	}
}

// lastRun returns the latest tick of a schedule that has been started, or zero.
func (st *state) lastRun() (last time.Time) {
	var succeeded time.Time
	for _, e := range st.recent {
		if e.Outcome == latestSuccess {
			succeeded = e.Tick
		} else if e.Attempt > 0 && !e.OnDemand && !e.leftOver() {
			last = later(last, e.Tick)
		}
	}
	if last.IsZero() { // its records have been deleted
		return succeeded
	}
	return last
}

// leavesPeriodOut reports whether a whole period of s, the one that ends at first, begins
// over half an old interval after the last run. With equal intervals, that is when first
// is more than one and a half of them after it.
func leavesPeriodOut(old, s Schedule, lastRun, first time.Time) bool {
	if lastRun.IsZero() || old.zone == nil {
		return false
	}
	return s.latest(first.Add(-time.Second)).Sub(lastRun) > old.intervalAt(lastRun)/2
}

// repeatsPeriod reports whether first is the last run's tick at another time: it
// follows by less than half of either schedule's interval.
func repeatsPeriod(old, s Schedule, lastRun, first time.Time) bool {
	if lastRun.IsZero() || old.zone == nil {
		return false
	}
	return first.Sub(lastRun) < min(old.intervalAt(lastRun), s.intervalAt(first))/2
}

// follow brings the job into line with its stored schedule, which is s.
func (st *state) follow(s Schedule) {
	if st.removed() || s.zone == nil {
		return
	}
	// It came back before its row was deleted, and owes nothing for the time between.
	if st.stored.pending && st.lastTick.Before(st.stored.cameBack) {
		st.startAfresh(earlier(st.stored.cameBack, st.now))
	}
	st.adopt(s, earlier(st.stored.specChanged, st.now))
	// Its kind may be new, and the instances that have that one may have passed over
	// it for good. Saving it files it as due now.
	st.changed = st.changed || st.stored.pending && !st.paused && st.next().Before(st.now)
}

// startAfresh leaves what a new job would have, but for the runs in progress.
func (st *state) startAfresh(at time.Time) {
	st.lastTick, st.paused, st.recent, st.changed = at, false, nil, true
	for _, e := range slices.Clone(st.open) {
		if e.Outcome == Pending {
			st.drop(e)
		}
	}
}

func earlier(a, b time.Time) time.Time { return slices.MinFunc([]time.Time{a, b}, time.Time.Compare) }
func later(a, b time.Time) time.Time   { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }
