// Package cronspec checks the text of a schedule, and translates the forms of other
// schedulers. It refuses text that those schedulers read in different ways.
package cronspec

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// A spec is a schedule that is given in fields.
type spec struct {
	prefix string // its zone, for the specs that messages suggest
	fields []string
}

var (
	names    = []string{"@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually"}
	fullName = regexp.MustCompile(`\b(sun|mon|tue|wed|thu|fri|sat)(?:s|nes|rs|ur)?day\b|` +
		`\b(jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec)(?:uary|ruary|ch|il|e|y|ust|tember|ober|ember)\b`)
	bareStep = regexp.MustCompile(`(^| )(/\d+)\b`)
	year     = regexp.MustCompile(`^(19|2\d)\d\d\b`)

	errYear = errors.New("a schedule has no year; write * for it, and check the year of Run.Tick in the job")
)

// Normalize returns body as five or six fields, a name, or @every and an interval that it
// has not checked. body has no zone, and is in lower case with single spaces. prefix
// starts each spec that an error suggests.
//
// The result is stored and compared. Text that may already be stored must come back
// unchanged or be refused, or else two instances would disagree on a job's spec.
func Normalize(prefix, body string) (string, error) {
	switch {
	case body == "@every" || strings.HasPrefix(body, "@every "), slices.Contains(names, body):
		return body, nil
	case body == "@reboot":
		return "", errors.New("@reboot has no tick that instances could share; do that work when the program starts")
	case strings.HasPrefix(body, "@"):
		return "", fmt.Errorf("%.40q is not a schedule; the names are %s, and @every with an interval", body, strings.Join(names, ", "))
	case strings.HasPrefix(body, "rate("):
		return fromRate(body)
	case strings.HasPrefix(body, "at("):
		return "", errors.New("at(...) runs once, and a schedule repeats; use RunNow for a single run")
	}
	body = bareStep.ReplaceAllString(fullName.ReplaceAllString(body, "$1$2"), "$1*$2")
	s := spec{prefix: prefix, fields: strings.Fields(body)}
	var err error
	if strings.HasPrefix(body, "cron(") {
		if s.fields, err = fromEventBridge(body); err != nil {
			return "", err
		}
	}
	if err := s.check(); err != nil {
		return "", err
	}
	return strings.Join(s.fields, " "), nil
}

// check also drops a seventh field that allows every year.
func (s *spec) check() error {
	n := len(s.fields)
	switch {
	case n > 5 && year.MatchString(s.fields[n-1]):
		return errYear
	case n == 7 && isAny(s.fields[6]):
		s.fields = s.fields[:6]
	case n != 5 && n != 6:
		return fmt.Errorf("it has %d fields; write minute, hour, day of month, month and weekday, with seconds first if needed, and no command or comment", n)
	case n == 6 && (s.fields[2] == "?" || s.fields[4] == "?"):
		return fmt.Errorf("six fields start with seconds here, but its ? is where EventBridge has a day; write %q if it starts with minutes, and otherwise * for the ?",
			s.prefix+"cron("+strings.ToUpper(strings.Join(s.fields, " "))+")")
	}
	unhashed := s.withoutHashes()
	for i, text := range unhashed {
		if err := s.kind(i).check(text); err != nil {
			return err
		}
	}
	if !slices.Equal(unhashed, s.fields) {
		return fmt.Errorf("only Jenkins knows which time its H stands for; write %s, or choose other values", s.quote(unhashed))
	}
	return s.checkDays(n == 7)
}

func (s *spec) kind(i int) *field { return allFields[i+len(allFields)-len(s.fields)] }

// quote spells fields for a message.
func (s *spec) quote(fields []string) string {
	return `"` + s.prefix + strings.ToUpper(strings.Join(fields, " ")) + `"`
}

func isAny(text string) bool { return text == "*" || text == "?" || text == "*/1" }
