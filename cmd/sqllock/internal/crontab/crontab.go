// Package crontab reads crontabs.
package crontab

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sqllock/sqllock/scheduler"
)

// Limits on a file.
const (
	MaxBytes     = 4 << 20
	MaxJobs      = 10_000
	MaxVariables = 1000
)

// A Job is one line.
type Job struct {
	Line int
	// Name is the same on every host, wherever the line stands. A comment may give it.
	Name string
	// When is the schedule without its zone. Zone is empty for the host's.
	When, Zone string
	User       string
	Command    string
	Input      string
	// Quiet means that the line starts with "-": its runs are not announced in the log.
	Quiet bool
	// Env holds the variables set above the line. Jobs may share one map.
	Env map[string]string
}

// Spec returns the job's schedule for the scheduler.
func (j Job) Spec(hostZone string) string {
	return "CRON_TZ=" + cmp.Or(j.Zone, hostZone) + " " + j.When
}

var (
	variable  = regexp.MustCompile(`^([A-Za-z_][\w.]*)[ \t]*=[ \t]*(.*)$`)
	timeField = regexp.MustCompile(`^(?i:([*?\d][*\d,/-]*|\d*~\d*|(sun|mon|tue|wed|thu|fri|sat)([,-](\d|sun|mon|tue|wed|thu|fri|sat))*)(l|#\d)?)$`)
	// bracketed matches EventBridge's forms, up to the closing bracket.
	bracketed = regexp.MustCompile(`^(?i:cron|rate|at)\([^)]*\)?`)
	// oddVariable matches a setting whose name a shell could not expand.
	oddVariable = regexp.MustCompile(`^("[^"]*"|'[^']*'|[^\s=@*]+)[ \t]*=`)
	lineEnds    = strings.NewReplacer("\r\n", "\n", "\r", "\n")
)

// Parse reads a crontab, with the user column of /etc/cron.d if system is set.
// Its error names each line that cannot be honoured.
func Parse(r io.Reader, system bool) ([]Job, error) {
	raw, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), MaxBytes+1))
	if err != nil {
		return nil, err
	}
	if len(raw) > MaxBytes {
		return nil, fmt.Errorf("it is over the limit of %d bytes", MaxBytes)
	}
	p := parser{system: system, env: map[string]string{}, named: map[string]int{}}
	var errs []error
	for line := range strings.SplitSeq(lineEnds.Replace(string(raw)), "\n") {
		p.line++
		if err := p.read(strings.TrimLeft(line, " \t")); err != nil {
			errs = append(errs, fmt.Errorf("line %d: %w", p.line, err))
		}
		if len(p.jobs) > MaxJobs || len(p.env) > MaxVariables {
			return nil, fmt.Errorf("line %d: it is over the limit of %d jobs and %d variables", p.line, MaxJobs, MaxVariables)
		}
		if len(errs) == 20 {
			break
		}
	}
	if p.nextName != "" {
		errs = append(errs, fmt.Errorf("line %d: no job follows this name", p.named[p.nextName]))
	}
	if len(errs) > 0 {
		return nil, errors.Join(errs...)
	}
	if err := p.finish(); err != nil {
		return nil, err
	}
	return p.jobs, nil
}

// finish names the jobs, and then picks their random times, which depend on the names.
func (p *parser) finish() error {
	name(p.jobs)
	lines := map[string]int{}
	for i := range p.jobs {
		j := &p.jobs[i]
		if other, taken := lines[j.Name]; taken {
			return fmt.Errorf("line %d: the job on line %d is also named %s", j.Line, other, j.Name)
		}
		lines[j.Name] = j.Line
		if strings.Contains(j.When, "~") {
			var err error
			if j.When, err = schedule(j.When, j.Name); err != nil {
				return fmt.Errorf("line %d: %w", j.Line, err)
			}
		}
	}
	return nil
}

// schedule checks time fields, and returns them in the scheduler's spelling. seed decides each "~".
func schedule(when, seed string) (string, error) {
	when, err := pickRandom(when, seed)
	if err != nil {
		return "", err
	}
	s, err := scheduler.Parse("CRON_TZ=UTC " + when)
	if err != nil {
		return "", errors.Unwrap(err) // without the fields, which may reach into the command
	}
	_, when = cut(s.String())
	return when, nil
}

type parser struct {
	system bool
	line   int
	env    map[string]string
	shared bool // a job has env
	jobs   []Job

	nextName string         // from a comment, for the job below it
	named    map[string]int // the line of each such comment
}

func (p *parser) read(line string) error {
	if line == "" {
		return nil
	}
	name := p.nextName
	p.nextName = ""
	switch {
	case name != "" && (line[0] == '#' || variable.MatchString(line)):
		// Otherwise, commenting a job out would hand its name to the next one.
		return fmt.Errorf("the name on line %d must stand directly above its job", p.named[name])
	case line[0] == '#':
		return p.comment(line)
	case strings.Contains(line, "\x00"):
		return errors.New("it has a NUL byte; save the file as UTF-8")
	}
	if m := variable.FindStringSubmatch(line); m != nil {
		return p.set(m[1], strings.TrimRight(m[2], " \t"))
	}
	if oddVariable.MatchString(line) {
		return errors.New("a variable's name is letters, digits and underscores, without quotes")
	}
	job, err := p.job(line)
	if err == nil {
		job.Name = name
		p.jobs, p.shared = append(p.jobs, job), true
	}
	return err
}

func (p *parser) comment(line string) error {
	m := nameComment.FindStringSubmatch(line)
	if m == nil {
		return nil
	}
	if !givenName.MatchString(m[1]) {
		return errors.New("a job's name is up to 100 letters, digits and . _ + -, and does not start with -")
	}
	p.nextName, p.named[m[1]] = m[1], p.line
	return nil
}

func (p *parser) set(name, value string) error {
	if n := len(value); n > 1 && value[0] == value[n-1] && strings.Contains(`"'`, value[:1]) {
		value = value[1 : n-1]
	}
	switch {
	case name == "RANDOM_DELAY" && strings.Trim(value, "0") != "":
		return errors.New("RANDOM_DELAY would hold a job's lock while it waits; remove it, and write a random minute such as 0~30")
	case name == "MLS_LEVEL" && value != "":
		return errors.New("MLS_LEVEL cannot be honoured, as jobs run in the SELinux context of sqllock; start sqllock at that level instead")
	case name == "CRON_TZ" && value != "":
		if _, err := scheduler.Parse("CRON_TZ=" + value + " @daily"); err != nil {
			return fmt.Errorf("CRON_TZ is %q, which is not a zone such as Europe/Berlin", value)
		}
	}
	if p.shared {
		p.env, p.shared = maps.Clone(p.env), false
	}
	p.env[name] = value
	return nil
}

func (p *parser) job(line string) (Job, error) {
	j := Job{Line: p.line, Zone: p.env["CRON_TZ"], Env: p.env}
	line, j.Quiet = strings.CutPrefix(line, "-")
	first, _ := cut(line)
	if first == "" {
		return j, errors.New("a leading - must be joined to the minute, as in -0 2 * * *")
	}
	count := 5
	switch strings.ToLower(first) {
	case "@reboot":
		return j, errors.New("@reboot has no tick that hosts could share; start the command with the service instead")
	case "@every":
		count = 2
	default:
		if first[0] == '@' {
			count = 1
		} else if form := bracketed.FindString(line); form != "" {
			count = len(strings.Fields(form))
		}
	}
	fields := make([]string, count)
	for i := range fields {
		fields[i], line = cut(line)
	}
	if p.system {
		j.User, line = cut(line)
	}
	if line == "" {
		return j, errors.New("want five time fields or an @name, " + map[bool]string{true: "a user, "}[p.system] + "and a command")
	}
	j.When = strings.Join(fields, " ")
	if len(strings.Fields(j.When)) != count {
		return j, errors.New("its time fields have an odd kind of space; use plain spaces or tabs")
	}
	word, rest := cut(line)
	switch {
	case count == 5 && (timeField.MatchString(j.User) || !p.system && rest != "" && timeField.MatchString(word)):
		return j, errors.New("it seems to have six time fields, and a crontab has five; leave out the seconds or the year, and write weekdays as names")
	case !p.system && startsWithUser(line, p.env):
		return j, fmt.Errorf("%s seems to be a user; pass --system for a file with a user column, or give the path if it is a program", word)
	case word == "-n": // no mail after a success, and we send none at all
		line = rest
	}
	if strings.HasPrefix(line, "-") {
		return j, errors.New("its command starts with -, and the only option is one -n")
	}
	when, err := schedule(j.When, "")
	if err != nil {
		return j, err
	}
	if strings.Contains(j.When, "~") { // picked once the job has its name
		when = strings.ToLower(j.When)
	}
	j.When = when

	j.Command, j.Input = splitInput(line)
	if j.Command == "" {
		return j, errors.New(`its command is empty; write a literal % as \%`)
	}
	return j, nil
}

// cut returns the first field and what follows it.
func cut(line string) (field, rest string) {
	if i := strings.IndexAny(line, " \t"); i >= 0 {
		return line[:i], strings.TrimLeft(line[i:], " \t")
	}
	return line, ""
}

// splitInput applies cron's rule: a % ends the command, later ones end the lines
// of its input, and \% is a plain %.
func splitInput(text string) (command, input string) {
	var out strings.Builder
	for i := 0; i < len(text); i++ {
		switch {
		case text[i] == '%':
			out.WriteByte('\n')
		case strings.HasPrefix(text[i:], `\%`):
			out.WriteByte('%')
			i++
		case strings.HasPrefix(text[i:], `\\`):
			out.WriteString(`\\`)
			i++
		default:
			out.WriteByte(text[i])
		}
	}
	command, input, _ = strings.Cut(out.String(), "\n")
	if input != "" && !strings.HasSuffix(input, "\n") {
		input += "\n"
	}
	if trimmed := strings.TrimRight(command, " \t"); !strings.HasSuffix(trimmed, `\`) {
		command = trimmed
	}
	return command, input
}
