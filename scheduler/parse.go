package scheduler

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	cron "github.com/netresearch/go-cron"

	"github.com/sqllock/sqllock/scheduler/internal/cronspec"
)

const (
	maxSpec  = 1024
	allHours = 1<<24 - 1
)

var (
	parser = cron.MustNewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow |
		cron.Descriptor | cron.DowOrDom | cron.StepWildcard | cron.LenientSteps | cron.Extended).WithMaxSearchYears(50)
	// lastWeekday matches FRIL and 5L, which the parser knows as FRI#L and 5#L.
	lastWeekday = regexp.MustCompile(`(\d|sun|mon|tue|wed|thu|fri|sat)l\b`)

	errTooLong = fmt.Errorf("longer than %d bytes", maxSpec)
	// errUnreadable replaces the parser's errors. Only a stored spec can cause one, as
	// cronspec has checked any other.
	errUnreadable = errors.New("it cannot be read")
)

// Parse reads a schedule: five fields, six with seconds first, a name such as
// @daily, or "@every 90s", which counts from 1970. Times are UTC unless the spec
// starts with CRON_TZ=Area/City.
//
// The day of month may be L (the last), L-3 (three days before it), 15W (the day
// from Monday to Friday that is nearest the 15th) or LW. The weekday may be MON#1
// (the month's first Monday) or FRIL (its last Friday). EventBridge's cron(...) and
// rate(...) are read by EventBridge's rules.
//
// A spec that never fires is an error. So is one with seconds that Quartz, Spring or
// robfig/cron would read differently, such as "0 0 9 ? * 2". The error says what to
// write instead.
func Parse(spec string) (Schedule, error) {
	s, err := parse(spec)
	if err != nil {
		return Schedule{}, fmt.Errorf("sqllock: schedule %.100q: %w", spec, err)
	}
	return s, nil
}

func parse(spec string) (Schedule, error) {
	if len(spec) > maxSpec {
		return Schedule{}, errTooLong
	}
	zone, body, err := cutZone(spec)
	if err != nil {
		return Schedule{}, err
	}
	prefix := ""
	if zone != time.UTC {
		prefix = zonePrefix(zone)
	}
	if body, err = cronspec.Normalize(prefix, body); err != nil {
		return Schedule{}, err
	}
	return compile(zone, body)
}

// parseStored reads what [Schedule.String] returned in this release or an earlier one.
// It leaves out Parse's refusals, so a stored spec keeps the meaning that it had.
func parseStored(spec string) (Schedule, error) {
	zone, body, err := cutZone(spec)
	if err != nil {
		return Schedule{}, err
	}
	return compile(zone, body)
}

// cutZone returns the spec's zone, and the rest in lower case with single spaces.
func cutZone(spec string) (zone *time.Location, body string, err error) {
	zone = time.UTC
	fields := strings.Fields(spec)
	if len(fields) > 0 {
		if prefix, name, _ := strings.Cut(fields[0], "="); prefix == "CRON_TZ" || prefix == "TZ" {
			if name == "" || name == "Local" || name == "localtime" {
				return nil, "", errors.New("name a zone such as Europe/Berlin, as hosts may differ in their own")
			}
			if zone, err = time.LoadLocation(name); err != nil {
				return nil, "", fmt.Errorf("unknown time zone %.64q; name one such as Europe/Berlin, and import time/tzdata if the host has no zone files", name)
			}
			fields = fields[1:]
		}
	}
	body = strings.ToLower(strings.Join(fields, " "))
	if strings.Contains(body, "=") {
		return nil, "", errors.New("only CRON_TZ may be set, once, at the start")
	}
	return zone, body, nil
}

func zonePrefix(zone *time.Location) string { return "CRON_TZ=" + zone.String() + " " }

func compile(zone *time.Location, body string) (Schedule, error) {
	s := Schedule{text: zonePrefix(zone) + body, zone: zone}
	if name, interval, _ := strings.Cut(body, " "); name == "@every" {
		var err error
		if s.every, err = time.ParseDuration(interval); err != nil {
			return Schedule{}, errors.New("@every needs one duration in h, m and s, such as 90s, 1h30m, or 24h for a day")
		}
		if s.every <= 0 || s.every%time.Second != 0 {
			return Schedule{}, errors.New("the interval must be a whole number of seconds")
		}
		return s, nil
	}
	text := zonePrefix(time.UTC) + lastWeekday.ReplaceAllString(body, "$1#l")
	if len(text) > maxSpec {
		return Schedule{}, errTooLong
	}
	parsed, err := parser.Parse(text)
	if err != nil {
		return Schedule{}, errUnreadable
	}
	sets, ok := parsed.(*cron.SpecSchedule)
	if !ok || sets.Next(time.Unix(0, 0).UTC()).IsZero() {
		return Schedule{}, errors.New("it never fires, as none of its months has such a day; L is the last day of any month")
	}
	fields := strings.Fields(body)
	if day := len(fields) - 3; day >= 2 { // a small l looks like a 1
		fields[day] = strings.ToUpper(fields[day])
		s.text = zonePrefix(zone) + strings.Join(fields, " ")
	}
	s.wall = sets
	s.fixedHour = sets.Hour&allHours != allHours && (len(fields) < 5 || !strings.ContainsAny(fields[len(fields)-4][:1], "*?"))
	return s, nil
}
