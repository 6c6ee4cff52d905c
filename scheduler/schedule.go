package scheduler

import (
	"errors"
	"fmt"
	"strings"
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

var parser = cron.MustNewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow |
	cron.Descriptor | cron.DowOrDom | cron.StepWildcard | cron.LenientSteps).WithMaxSearchYears(50)

const (
	maxSpec  = 1024
	allHours = 1<<24 - 1
)

// Parse reads a schedule: five fields, six with seconds first, a name such as
// @daily, or "@every 90s", which counts from 1970. Times are UTC unless the spec
// starts with CRON_TZ=Area/City. A spec that never fires is an error.
func Parse(spec string) (Schedule, error) {
	s, err := parse(spec)
	if err != nil {
		return Schedule{}, fmt.Errorf("sqllock: schedule %.100q: %w", spec, err)
	}
	return s, nil
}

func parse(spec string) (s Schedule, err error) {
	if len(spec) > maxSpec {
		return s, fmt.Errorf("longer than %d bytes", maxSpec)
	}
	fields := strings.Fields(spec)
	s.zone = time.UTC
	if len(fields) > 0 {
		if prefix, name, _ := strings.Cut(fields[0], "="); prefix == "CRON_TZ" || prefix == "TZ" {
			if name == "" || name == "Local" || name == "localtime" {
				return s, errors.New("name a zone such as Europe/Berlin, as hosts may differ in their own")
			}
			if s.zone, err = time.LoadLocation(name); err != nil {
				return s, err
			}
			fields = fields[1:]
		}
	}
	body := strings.ToLower(strings.Join(fields, " "))
	s.text = "CRON_TZ=" + s.zone.String() + " " + body

	if interval, ok := strings.CutPrefix(body, "@every "); ok {
		if s.every, err = time.ParseDuration(interval); err == nil && (s.every <= 0 || s.every%time.Second != 0) {
			err = errors.New("the interval must be a whole number of seconds")
		}
		return s, err
	}
	if strings.Contains(body, "=") {
		return s, errors.New("only CRON_TZ may be set, once, at the start")
	}
	parsed, err := parser.Parse("CRON_TZ=UTC " + body)
	if err != nil {
		return s, err
	}
	sets, ok := parsed.(*cron.SpecSchedule)
	if !ok || sets.Next(time.Unix(0, 0).UTC()).IsZero() {
		return s, errors.New("it never fires")
	}
	s.wall = sets
	s.fixedHour = sets.Hour&allHours != allHours && (len(fields) < 5 || !strings.ContainsAny(fields[len(fields)-4][:1], "*?"))
	return s, nil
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
	if _, end = t.ZoneBounds(); !end.IsZero() && !end.After(t) {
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
