package lock

import (
	"errors"
	"time"
)

// An Event is something that happened to a call. A call gives one of Acquired,
// Busy and Failed, and Acquired is followed by one of Released and Lost.
type Event struct {
	Kind      EventKind
	Namespace string
	Keys      []string // not to be modified
	// Duration is the time spent waiting or, for Released and Lost, holding.
	Duration time.Duration
	Err      error
	// Untracked is set on Acquired for a txlock in a transaction that the application
	// began. sqllock cannot see that one end, so no Released follows.
	Untracked bool
}

// An EventKind says what happened.
type EventKind string

// The kinds of event.
const (
	Acquired EventKind = "acquired"
	Busy     EventKind = "busy"
	Failed   EventKind = "failed"
	Released EventKind = "released"
	Lost     EventKind = "lost"
)

func (c *config) emit(kind EventKind, keys []string, since time.Time, err error) {
	if c.hooks.Empty() {
		return
	}
	if kind == Failed && errors.Is(err, ErrBusy) {
		kind = Busy
	}
	c.hooks.Emit(c.log(), Event{Kind: kind, Namespace: c.namespace, Keys: keys, Duration: time.Since(since), Err: err})
}
