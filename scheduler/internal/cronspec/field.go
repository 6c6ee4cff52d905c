package cronspec

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A field says what one position of a spec may hold.
type field struct {
	name     string
	min, max int
	names    []string // of the values from min
	also     string   // the rest of what it may hold, for messages
}

var (
	dayOfMonth = &field{name: "day of month", min: 1, max: 31, also: ", L, L-3, LW or 15W"}
	weekday    = &field{name: "weekday", max: 7, names: strings.Fields("sun mon tue wed thu fri sat"), also: ", SUN to SAT, MON#1 or FRIL"}
	allFields  = []*field{
		{name: "second", max: 59},
		{name: "minute", max: 59},
		{name: "hour", max: 23},
		dayOfMonth,
		{name: "month", min: 1, max: 12, names: strings.Fields("jan feb mar apr may jun jul aug sep oct nov dec"), also: " or JAN to DEC"},
		weekday,
	}

	plainItem  = regexp.MustCompile(`^(?:[*?]|(\w+)(?:-(\w+))?)(?:/(\d+))?$`)
	beforeLast = regexp.MustCompile(`^l-(\d+)$`)
	nearest    = regexp.MustCompile(`^(\d+)w$`)
	nthWeekday = regexp.MustCompile(`^(\w+)(?:#?l|#(\d+))$`)
)

func (f *field) check(text string) error {
	items := strings.FieldsFunc(text, func(r rune) bool { return r == ',' })
	if len(items) == 0 {
		return f.refuse(text)
	}
	for _, item := range items {
		if err := f.checkItem(item); err != nil {
			return err
		}
	}
	return nil
}

func (f *field) checkItem(item string) error {
	var values []string
	switch {
	case f == dayOfMonth && (item == "l" || item == "lw"):
	case f == dayOfMonth && beforeLast.MatchString(item):
		if !between(item[2:], 1, 30) {
			return fmt.Errorf("the day of month %.20q is out of range; write L, or L-1 to L-30", item)
		}
	case f == dayOfMonth && nearest.MatchString(item):
		values = []string{strings.TrimSuffix(item, "w")}
	case f == weekday && item == "l":
		return errors.New("the weekday L needs a day, as in FRIL for a month's last Friday; Quartz reads it alone as SAT")
	case f == weekday && nthWeekday.MatchString(item):
		m := nthWeekday.FindStringSubmatch(item)
		values = m[1:2]
		if m[2] != "" && !between(m[2], 1, 5) {
			return fmt.Errorf("the weekday %.20q is in no month; write #1 to #5, or FRIL for the last Friday", item)
		}
	case plainItem.MatchString(item):
		m := plainItem.FindStringSubmatch(item)
		values = m[1:3]
		if m[3] != "" && !between(m[3], 1, 1<<31-1) {
			return fmt.Errorf("the %s %.20q has a bad step; write one from 1 to %d", f.name, item, f.max)
		}
	default:
		return f.refuse(item)
	}
	for _, text := range values {
		if _, ok := f.value(text); !ok && text != "" {
			return f.refuse(item)
		}
	}
	return nil
}

func (f *field) refuse(item string) error {
	return fmt.Errorf("the %s cannot be %.20q; write %d to %d%s, or a list, range or step such as 1,3 or 1-5 or */2", f.name, item, f.min, f.max, f.also)
}

// value reads a number or a name.
func (f *field) value(text string) (n int, ok bool) {
	if i := slices.Index(f.names, text); i >= 0 {
		return f.min + i, true
	}
	n, _ = strconv.Atoi(text)
	return n, between(text, f.min, f.max)
}

func between(text string, low, high int) bool {
	n, err := strconv.Atoi(text)
	return err == nil && low <= n && n <= high
}
