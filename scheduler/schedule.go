package scheduler

import (
	"time"

	cron "github.com/netresearch/go-cron"
)

// A Schedule says when a job's ticks are. Make one with [Parse].
type Schedule struct {
	text  string
	zone  *time.Location
	every time.Duration
	// wall yields wall-clock times, written as UTC. The zone is applied here,
	// as cron libraries skip or repeat a tick when the clocks change.
	wall      cron.Schedule
	fixedHour bool
}

// String returns the spec with its zone spelled out.
func (s Schedule) String() string { return s.text }

// Next returns the first tick after t, in the schedule's zone.
//
// A job with fixed hours follows the wall clock. A time that the clocks skip
// runs as they change, and one that they repeat runs the first time. A job
// whose hour starts with * follows real time.
func (s Schedule) Next(t time.Time) time.Time {
	switch {
	case s.zone == nil:
		return time.Time{}
	case s.every > 0:
		n, now := int64(s.every/time.Second), t.Unix()
		return time.Unix(now-(now%n+n)%n+n, 0).In(s.zone)
	case s.fixedHour:
		offset, _ := s.period(t)
		for wall := s.wall.Next(t.Add(offset).UTC()); ; wall = s.wall.Next(wall) {
			if tick := s.firstInstant(wall); tick.After(t) || wall.IsZero() {
				return tick.In(s.zone)
			}
		}
	}
	for after, at := t, t; ; {
		offset, end := s.period(at)
		tick := s.wall.Next(after.Add(offset).UTC()).Add(-offset)
		if end.IsZero() || tick.Before(end) {
			return tick.In(s.zone)
		}
		after, at = end.Add(-time.Second), end
	}
}

// period returns the zone's offset at t and when that may change, if ever.
func (s Schedule) period(t time.Time) (offset time.Duration, end time.Time) {
	t = t.In(s.zone)
	_, seconds := t.Zone()
	_, end = t.ZoneBounds()
	if !end.IsZero() && !end.After(t) {
		end = t.Truncate(time.Hour).Add(time.Hour) // past its table, Go ends a leap year a day early
	}
	return time.Duration(seconds) * time.Second, end
}

// firstInstant returns when the zone's clocks first show wall or later.
func (s Schedule) firstInstant(wall time.Time) time.Time {
	for start := wall.Add(-26 * time.Hour); ; {
		offset, end := s.period(start)
		switch t := wall.Add(-offset); {
		case t.Before(start):
			return start
		case end.IsZero() || t.Before(end):
			return t
		}
		start = end
	}
}

// Nearest returns the tick closest to t.
func (s Schedule) Nearest(t time.Time) time.Time {
	before, after := s.latest(t), s.Next(t)
	if t.Sub(before) <= after.Sub(t) {
		return before
	}
	return after
}

// intervalAt returns the time between the ticks on either side of t.
func (s Schedule) intervalAt(t time.Time) time.Duration { return s.Next(t).Sub(s.latest(t)) }

// latest returns the last tick at or before t, in time logarithmic in the gap.
func (s Schedule) latest(t time.Time) time.Time {
	next := func(unix int64) time.Time { return s.Next(time.Unix(unix, 0)) }
	low, high := t.Unix()-1, t.Unix()
	for step := int64(1); next(low).After(t); step *= 2 {
		low, high = low-step, low
	}
	for high-low > 1 {
		if middle := (low + high) / 2; next(middle).After(t) {
			high = middle
		} else {
			low = middle
		}
	}
	return next(low)
}
