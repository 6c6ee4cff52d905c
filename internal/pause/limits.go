package pause

import "time"

// These say how long anything waits for a short statement, or for a connection to run it on.
const (
	// Slow ends a wait that the caller can do without, or will make again.
	Slow = time.Second
	// Stalled ends a wait that holds up a probe, a scrape or another call.
	Stalled = 2 * Slow
	// Silent ends a wait that has no other way, as the database then counts as away.
	Silent = 10 * Slow
	// Hung ends background work whose connection will never answer.
	Hung = 30 * Slow
)

// LogGap is the least time between two warnings of one lasting trouble.
const LogGap = time.Minute
