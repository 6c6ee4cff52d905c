package dashboard

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// visible spells out what a browser would hide or act on, such as a NUL, a byte that is
// not UTF-8, or a mark that reverses the text after it.
func visible(text string, keepLines bool) string {
	var b strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if char := text[:size]; unicode.IsPrint(r) && utf8.ValidString(char) || keepLines && (r == '\n' || r == '\t') {
			b.WriteString(char)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(char), `"`))
		}
		text = text[size:]
	}
	return b.String()
}

// label shows a key or a name. It quotes any that could be taken for another.
func label(text string) string {
	if visible(text, false) != text || strings.TrimSpace(text) != text || strings.HasPrefix(text, `"`) {
		return strconv.Quote(text)
	}
	return text
}

// clip shortens text for a list. The whole is a click away.
func clip(text string) string {
	if short := fmt.Sprintf("%.120s", text); short != text {
		return short + "…"
	}
	return text
}

// labelled is the layout of every time that is shown.
const labelled = time.DateTime + " MST"

func clock(t time.Time) string { return t.UTC().Format(labelled) }

// span gives a duration in its two largest units.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	two := func(large, small time.Duration, a, b string) string {
		if d%large < small {
			return fmt.Sprintf("%d%s", d/large, a)
		}
		return fmt.Sprintf("%d%s %d%s", d/large, a, d%large/small, b)
	}
	switch {
	case d < time.Second:
		return fmt.Sprintf("%dms", max(d, 0).Milliseconds())
	case d < 10*time.Second:
		return d.Truncate(100 * time.Millisecond).String()
	case d < time.Minute:
		return d.Truncate(time.Second).String()
	case d < time.Hour:
		return two(time.Minute, time.Second, "m", "s")
	case d < day:
		return two(time.Hour, time.Minute, "h", "m")
	}
	return two(day, time.Hour, "d", "h")
}

// A count may have stopped short.
type count struct {
	N    int
	More bool
}

func (c count) String() string {
	digits := strconv.Itoa(c.N)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	if c.More {
		return digits + "+"
	}
	return digits
}

func (c count) plus(other count) count { return count{c.N + other.N, c.More || other.More} }

// rowID lets a refresh tell that a row is the same one, though others have come or gone.
func rowID(parts ...string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return fmt.Sprintf("r%x", sum[:8])
}

// A status is told by a word, a shape and a colour.
type status struct{ Word, Mark, Tone string }

// statuses has the outcomes of jobs, the states of tasks, the doctor's levels and a few of our own.
var statuses = map[string]status{
	"succeeded": {"Succeeded", "✓", "good"},
	"failed":    {"Failed", "✕", "bad"},
	"timed_out": {"Timed out", "◷", "bad"},
	"stopped":   {"Stopped", "■", "quiet"},
	"crashed":   {"Crashed", "!", "bad"},
	"missed":    {"Missed", "○", "warn"},
	"skipped":   {"Skipped", "»", "quiet"},
	"paused":    {"Paused", "‖", "quiet"},
	"pending":   {"Pending", "…", "busy"},
	"running":   {"Running", "▸", "busy"},
	"overdue":   {"Overdue", "!", "warn"},
	"unserved":  {"No instance", "!", "bad"},
	"gone":      {"Instance gone", "!", "bad"},
	"done":      {"Done", "✓", "good"},
	"cancelled": {"Cancelled", "–", "quiet"},
	"new":       {"No runs", "–", "quiet"},
	"waiting":   {"Waiting", "…", "busy"},
	"delayed":   {"Delayed", "»", "quiet"},
	"dead":      {"Dead", "✕", "bad"},
	"behind":    {"Falling behind", "!", "warn"},
	"unknown":   {"Unknown", "?", "warn"},
	"evicted":   {"Being released", "!", "warn"},
	"ok":        {"OK", "✓", "good"},
	"warning":   {"Warning", "!", "warn"},
	"refused":   {"Refused", "–", "quiet"},
	"problem":   {"Problem", "✕", "bad"},
}

func statusOf(name string) status {
	if s, ok := statuses[name]; ok {
		return s
	}
	return status{label(name), "?", "quiet"} // written by a later version
}
