package proc

import (
	"bytes"
	"slices"
	"strings"
	"sync"
)

// output keeps every line written to it, so a child never blocks on printing.
type output struct {
	mu      sync.Mutex
	lines   []string
	partial []byte
	next    int           // the first line that take has not passed
	grown   chan struct{} // closed and replaced by each write
}

func newOutput() *output { return &output{grown: make(chan struct{})} }

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.partial = append(o.partial, b...)
	for {
		line, rest, whole := bytes.Cut(o.partial, []byte("\n"))
		if !whole {
			break
		}
		o.lines, o.partial = append(o.lines, string(line)), rest
	}
	close(o.grown)
	o.grown = make(chan struct{})
	return len(b), nil
}

// take returns the next line with the prefix, or a channel that is closed when
// there is more to look at.
func (o *output) take(prefix string) (line string, found bool, grown <-chan struct{}) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for i := o.next; i < len(o.lines); i++ {
		if strings.HasPrefix(o.lines[i], prefix) {
			o.next = i + 1
			return o.lines[i], true, nil
		}
	}
	return "", false, o.grown
}

func (o *output) all() []string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return slices.Clone(o.lines)
}
