package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
)

var (
	askedSince = statement("asked_since")
	passedOver = statement("passed_over")
	attempted  = statement("attempted")
)

// MaxReruns is the most ticks in the range of one call of RerunMissed.
const MaxReruns = 1000

// RunNowIf is RunNow for a job as Find has shown it. If another run has been asked for
// since [Job.AsOf], it returns [ErrChanged].
func (s *Scheduler) RunNowIf(ctx context.Context, seen Job) error {
	key := s.jobKey(seen.Name)
	_, end := keys.Children(key, keys.Run)
	var others int
	var refusal error
	err := s.change(ctx, seen.Name, change{
		load: func(ctx context.Context, q store.Querier) error {
			return q.Query(ctx, askedSince, store.Into(&others), []byte(tickKey(key, seen.AsOf)), end, seen.AsOf.UnixMicro())
		},
		apply: func(st *state) {
			refusal = nil
			if others > 0 {
				refusal = ErrChanged
				return
			}
			st.runNow()
		},
	})
	return cmp.Or(err, refusal)
}

// Rerun asks for one more run of a past tick, even of a paused job, with that tick
// as its [Run.Tick]. It runs whether the tick was missed, failed or succeeded, and
// starts as a run from RunNow does. While one request for the tick is waiting,
// another adds nothing. A time that is no past tick of the job gets [ErrRerunRefused].
func (s *Scheduler) Rerun(ctx context.Context, name string, tick time.Time) error {
	return s.RerunIf(ctx, Job{Name: name, AsOf: fromMicros(math.MaxInt64)}, tick)
}

// RerunIf is Rerun for a job as Find has shown it. If an attempt at the tick has been
// asked for, begun or ended since [Job.AsOf], it returns [ErrChanged].
func (s *Scheduler) RerunIf(ctx context.Context, seen Job, tick time.Time) error {
	tick = tick.UTC()
	var records []*entry
	var refusal error
	err := s.change(ctx, seen.Name, change{
		load: loadTick(s.jobKey(seen.Name), tick, &records),
		apply: func(st *state) {
			if st.attemptedSince(records, seen.AsOf) {
				refusal = ErrChanged
				return
			}
			refusal = st.rerun(tick, records)
		},
	})
	return cmp.Or(err, refusal)
}

// RerunMissed is Rerun for each tick from first to last that is recorded as missed, skipped
// or paused, and has had no attempt since. They run in order. It returns how many there
// are, so a second call returns zero.
func (s *Scheduler) RerunMissed(ctx context.Context, name string, first, last time.Time) (n int, err error) {
	if last.Before(first) {
		return 0, fmt.Errorf("%w: the last tick is before the first", ErrRerunRefused)
	}
	key := s.jobKey(name)
	end := []byte(tickKey(key, last.Add(time.Microsecond)))
	var stretches []*entry
	var tried []int64
	var refusal error
	err = s.change(ctx, name, change{
		load: func(ctx context.Context, q store.Querier) (err error) {
			tried = nil
			if stretches, err = readEntries(ctx, q, passedOver, []byte(successKey(key)), end, first.UnixMicro()); err != nil {
				return err
			}
			return q.Query(ctx, attempted, store.Collect(&tried), []byte(tickKey(key, first)), end)
		},
		apply: func(st *state) {
			var ticks []time.Time
			ticks, refusal = ticksOf(stretches, st.spec, first, last)
			n = st.rerunUntried(ticks, tried)
		},
	})
	if err != nil {
		return 0, err
	}
	return n, refusal
}

func ticksOf(stretches []*entry, specInForce string, first, last time.Time) (all []time.Time, err error) {
	for _, e := range stretches {
		ticks, err := e.Ticks(specInForce, first)
		if err != nil {
			return nil, err
		}
		all = append(all, slices.DeleteFunc(ticks, last.Before)...)
		if len(all) > MaxReruns {
			return nil, fmt.Errorf("%w: the range has over %d ticks; end it at %s", ErrRerunRefused, MaxReruns, all[MaxReruns-1].Format(time.RFC3339))
		}
	}
	return all, nil
}

// Ticks returns those of a record's ticks that are not before from, and at most one more than
// [MaxReruns]. If it has no Spec, it goes by specInForce, or fails if that does not fit.
func (r Record) Ticks(specInForce string, from time.Time) (ticks []time.Time, err error) {
	if r.LastTick.Equal(r.Tick) {
		return slices.DeleteFunc([]time.Time{r.Tick}, from.After), nil
	}
	s, err := Parse(cmp.Or(r.Spec, specInForce))
	if err != nil || !s.has(r.Tick) || !s.has(r.LastTick) {
		return nil, fmt.Errorf("%w: the ticks from %s to %s are of a spec that is no longer known", ErrRerunRefused, r.Tick.Format(time.RFC3339), r.LastTick.Format(time.RFC3339))
	}
	tick := s.Next(later(from, r.Tick).Add(-time.Microsecond))
	for ; !tick.IsZero() && !tick.After(r.LastTick) && len(ticks) <= MaxReruns; tick = s.Next(tick) {
		ticks = append(ticks, tick.UTC())
	}
	return ticks, nil
}

func (s Schedule) has(tick time.Time) bool { return s.Next(tick.Add(-time.Microsecond)).Equal(tick) }

// attemptedSince reports whether any of a tick's attempts has changed since t.
func (st *state) attemptedSince(records []*entry, t time.Time) bool {
	return slices.ContainsFunc(records, func(e *entry) bool {
		changed := e.Start.Add(e.Duration)
		if e.open() {
			changed = e.Start
		}
		// A retry's start is ahead, and says nothing of when it was made.
		return e.Attempt > 0 && !changed.Before(t) && !changed.After(st.now)
	})
}

// rerunUntried asks for the past ticks that are not among tried, in microseconds, and counts them.
func (st *state) rerunUntried(ticks []time.Time, tried []int64) (n int) {
	for _, tick := range ticks {
		if !tick.After(st.now) && !slices.Contains(tried, tick.UnixMicro()) {
			st.newEntry(tick, 1, Pending).OnDemand = true
			n++
		}
	}
	return n
}

// checkPast refuses a time that is no past tick. One that is recorded may be of an earlier spec.
func (st *state) checkPast(tick time.Time, recorded bool) error {
	switch {
	case tick.Unix() < 0: // records have no key for it
		return fmt.Errorf("%w: %s is before 1970", ErrRerunRefused, tick.Format(time.RFC3339))
	case tick.After(st.now):
		return fmt.Errorf("%w: %s has not come yet", ErrRerunRefused, tick.Format(time.RFC3339))
	case !st.schedule.has(tick) && !recorded:
		return fmt.Errorf("%w: %s is no tick of %q; the one before it is %s", ErrRerunRefused,
			tick.Format(time.RFC3339Nano), st.spec, st.schedule.latest(tick).UTC().Format(time.RFC3339))
	}
	return nil
}

// rerun asks for a past tick again. records are those that the tick has.
func (st *state) rerun(tick time.Time, records []*entry) error {
	if err := st.checkPast(tick, len(records) > 0); err != nil {
		return err
	}
	attempt := 1
	for _, e := range records {
		if e.OnDemand && e.Outcome == Pending {
			return nil
		} else if e.OnDemand && e.Outcome == Running {
			return fmt.Errorf("%w: a rerun of %s is in progress", ErrRerunRefused, tick.Format(time.RFC3339))
		} else if e.OnDemand {
			attempt = max(attempt, e.Attempt+1)
		}
	}
	st.newEntry(tick, attempt, Pending).OnDemand = true
	return nil
}
