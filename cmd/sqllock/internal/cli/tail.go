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

const secretName = `(?i:\w*(?:pass(?:word|wd|phrase)|secret|token|credential|apikey|_pwd)\w*|(?:\w+[_-])?(?:pass|auth|authorization|dsn)(?:_\w+)?|\w+[_-]key(?:_\w+)?)`

var (
	secretVariable = regexp.MustCompile(`^` + secretName + `$`)
	// secretAssignment matches what env, set -x and a dump of headers or JSON print.
	secretAssignment = regexp.MustCompile(`\b(` + secretName + `(?:=|":\s*)|(?i:authorization: *\w+ +))(?:'[^'\n]*'|"[^"\n]*"|[^\s&]+)`)
)

func maskSecrets(text string, env []string) string {
	var secrets []string
	for _, pair := range env {
		name, value, _ := strings.Cut(pair, "=")
		if secretVariable.MatchString(name) && name != "SQLLOCK_KEY" && name != "SQLLOCK_TOKEN" {
			secrets = append(secrets, strings.Split(value, "\n")...)
		}
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) }) // one may contain another
	for _, secret := range secrets {
		if secret = strings.TrimSpace(secret); len(secret) >= minSecret {
			text = strings.ReplaceAll(text, secret, "***")
		}
	}
	return secretAssignment.ReplaceAllString(redact(text), "$1***")
}
