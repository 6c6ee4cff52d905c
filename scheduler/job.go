package scheduler

import (
	"context"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/sqllock/sqllock/internal/work"
)

const maxName = 255

// A job is a function with its options: one that was added, or the handler of a
// kind, of which each stored schedule gets a copy.
type job struct {
	name, key string
	kind      string   // empty if it was added
	schedule  Schedule // this instance's, which may not be the one in force
	fn        func(context.Context, Run) error

	timeout       time.Duration
	overlap       bool
	retries       retries
	catchUp       int
	window        time.Duration // zero for the default
	transactional bool
	ourTx         bool // from AddTx or HandleTx
	wrapped       bool // started by another scheduler

	// These are for an added job, under Scheduler.mu.
	page        *page
	since       int64  // when it was registered
	settledSpec string // that its row was last made or seen to have
}

type retries struct {
	work.Retries
	// untilNextTick is set for the default of a transactional job.
	untilNextTick bool
	chosen        bool
}

func checkName(what, name string) error {
	if name == "" || len(name) > maxName || !utf8.ValidString(name) {
		return fmt.Errorf("sqllock: %s %.100q is not 1 to %d bytes of UTF-8", what, name, maxName)
	}
	return nil
}

func (j *job) configure(what, name string, opts []JobOption) error {
	if err := checkName(what, name); err != nil {
		return err
	}
	if j.fn == nil {
		return fmt.Errorf("sqllock: job %q has no function", name)
	}
	j.catchUp = 1
	for _, o := range opts {
		if err := o(j); err != nil {
			return fmt.Errorf("sqllock: job %q: %w", name, err)
		}
	}
	if j.transactional && !j.retries.chosen {
		j.retries = retries{Retries: work.DefaultRetries, untilNextTick: true}
	}
	return nil
}
