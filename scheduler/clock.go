package scheduler

import (
	"context"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

// While the database's clock is ahead, jobs account for ticks that have yet to come.
// Once it is set back they would be silent until it caught up. So a job that was
// written in the future goes back to the present, and the ticks that it did claim
// are known by their records.

// clockSlack is how far the clock may go back and simply be waited for.
const clockSlack = 2 * time.Second

var (
	runsAhead    = statement("runs_ahead")
	deleteRuns   = statement("delete_runs")
	existingRuns = statement("existing_runs")
)

// rewind mends a state that was written in the future. A row's version is the time
// of its last change.
func (l *ledger) rewind(ctx context.Context, c *store.Conn, st *state) error {
	ahead := fromMicros(st.version).Sub(st.now)
	if ahead <= clockSlack {
		return nil
	}
	after, before := keys.Children(st.key, keys.Run)
	future, err := readEntries(ctx, c, runsAhead, after, before, st.now.Add(clockSlack).UnixMicro())
	if err != nil {
		return err
	}
	back := []time.Time{st.lastTick}
	// No record of a claim has been trimmed if the history outlasts the step. Otherwise
	// that is certain only from the oldest record that is left.
	if ahead < l.config.history {
		back = append(back, st.now)
	}
	var untrue stmt.Bytes
	settled := latestTimelyClaim(future, st.now)
	for _, e := range future {
		switch justBefore := e.Tick.Add(-time.Microsecond); {
		case e.Attempt == 0 && e.Tick.After(settled):
			back, untrue = append(back, justBefore), append(untrue, e.key())
		case e.claimsItsTick():
			back = append(back, later(justBefore, st.now))
		}
	}
	for _, e := range slices.Clone(st.open) {
		if e.Outcome == Pending && !e.leftOver() && e.Start.Sub(st.now) > ahead/2 {
			e.Start = later(st.now, e.Start.Add(-ahead))
			st.write(e)
		}
	}
	st.lastTick, st.version, st.changed, st.rewound = slices.MinFunc(back, time.Time.Compare), st.now.UnixMicro(), true, ahead
	for batch := range slices.Chunk(untrue, 256) {
		if _, err := c.Exec(ctx, deleteRuns, batch); err != nil {
			return err
		}
	}
	return nil
}

// latestTimelyClaim returns the latest tick that was claimed and has really come, or zero.
// The job does not go back past it, or it would be accounted for twice.
func latestTimelyClaim(entries []*entry, now time.Time) (latest time.Time) {
	for _, e := range entries {
		if e.claimsItsTick() && !e.Tick.After(now) {
			latest = later(latest, e.Tick)
		}
	}
	return latest
}

func (e *entry) claimsItsTick() bool { return e.Attempt == 1 && !e.OnDemand && !e.leftOver() }

// dropRepeats takes back each new claim of a tick that has a record already.
func dropRepeats(ctx context.Context, c *store.Conn, states []*state) error {
	var claims stmt.Bytes
	for _, st := range states {
		if st.claimed != nil {
			claims = append(claims, st.claimed.key())
		}
	}
	if len(claims) == 0 {
		return nil
	}
	var repeats []string
	err := c.Query(ctx, existingRuns, store.Collect(&repeats), claims)
	for _, st := range states {
		if st.claimed != nil && slices.Contains(repeats, st.claimed.key()) {
			isClaim := func(e *entry) bool { return e == st.claimed }
			st.open, st.written = slices.DeleteFunc(st.open, isClaim), slices.DeleteFunc(st.written, isClaim)
		}
	}
	return err
}
