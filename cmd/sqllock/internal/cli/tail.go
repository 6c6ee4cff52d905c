package cli

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

const (
	// recordedOutput leaves room in a record's error for the status and the crontab's name.
	recordedOutput = 3 << 10
	// keptOutput is far more, so that no secret is cut in two before it is masked.
	keptOutput = 64 << 10
	// minSecret keeps a value such as "1" or "yes" from being masked wherever it occurs.
	minSecret = 4
)

// A tail keeps the end of a command's output.
type tail struct {
	mu   sync.Mutex
	text []byte
}

func (t *tail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.text = append(t.text, p...)
	if len(t.text) > 2*keptOutput {
		t.text = slices.Clone(t.text[len(t.text)-keptOutput:])
	}
	return len(p), nil
}

// masked returns what may be recorded, given the command's environment.
func (t *tail) masked(env []string) string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := strings.TrimSpace(maskSecrets(string(t.text), env))
	if len(text) > recordedOutput {
		text = "…" + strings.ToValidUTF8(text[len(text)-recordedOutput:], "")
	}
	return text
}

const secretName = `(?i:[\w-]*(?:pass(?:word|wd|phrase)|secret|token|credential|[_-]pwd)[\w-]*|[\w-]*(?:pass|[_-]pw|(?:api|access|private|encryption|signing|[_-])key)(?:[_-][\w-]+)?|key|(?:\w+_)?(?:auth|dsn))`

var (
	secretVariable = regexp.MustCompile(`^` + secretName + `$`)
	// Each of these has a secret as its one group. The first matches what env, set -x and a dump of headers or JSON print.
	printedSecrets = []*regexp.Regexp{
		regexp.MustCompile(`\b` + secretName + `(?:=|['"]?: *)('[^'\n]*'|"[^"\n]*"|\S+)`),
		regexp.MustCompile(`(?i)authorization: *\w+ +(\S+)`),
		regexp.MustCompile(`://([^\s:/@]{16,})@`), // a token in place of a user
		urlPassword,
		regexp.MustCompile(`\w:(\S*)@(?:tcp\(|unix\(|/)`),
		regexp.MustCompile(`\b(?:mysql|mariadb).*?\s-p('[^']*'|"[^"]*"|\S+)`),
	}
	urlPassword = regexp.MustCompile(`://[^\s:/]*:(\S*)@`)
)

// maskSecrets finds them all before it masks any, since masking one could hide the next from its pattern.
func maskSecrets(text string, env []string) string {
	hidden := make([]bool, len(text))
	hide := func(from, to int) {
		for i := from; i < to; i++ {
			hidden[i] = true
		}
	}
	for _, pattern := range printedSecrets {
		for _, m := range pattern.FindAllStringSubmatchIndex(text, -1) {
			hide(m[2], m[3])
		}
	}
	for _, secret := range secretsIn(env) {
		for _, m := range regexp.MustCompile(regexp.QuoteMeta(strings.ToValidUTF8(secret, "\ufffd"))).FindAllStringIndex(text, -1) {
			hide(m[0], m[1])
		}
	}
	var masked strings.Builder
	for i := range len(text) {
		switch {
		case !hidden[i]:
			masked.WriteByte(text[i])
		case i == 0 || !hidden[i-1]:
			masked.WriteString("***")
		}
	}
	return masked.String()
}

// secretsIn returns each line of the variables that are named like secrets, and the passwords of any that are URLs.
func secretsIn(env []string) (secrets []string) {
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		if secretVariable.MatchString(name) && name != "SQLLOCK_KEY" && name != "SQLLOCK_TOKEN" {
			for line := range strings.Lines(value) {
				secrets = append(secrets, strings.TrimSpace(line))
			}
		}
		if m := urlPassword.FindStringSubmatch(value); m != nil {
			secrets = append(secrets, m[1])
		}
	}
	return slices.DeleteFunc(secrets, func(s string) bool { return len(s) < minSecret })
}

var assignment = regexp.MustCompile(`(\w+)=(?:'([^']*)'|"([^"]*)"|([^\s;&|]+))`)

// assignmentsIn returns the variables that a command line sets itself, as an environment.
func assignmentsIn(line string) (env []string) {
	for _, m := range assignment.FindAllStringSubmatch(line, -1) {
		env = append(env, m[1]+"="+m[2]+m[3]+m[4])
	}
	return env
}
