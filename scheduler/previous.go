package scheduler

// Records are deleted after the history period, which a monthly job outlasts. So each
// job has one more row in sqllock_runs, which names its latest success and is kept.

import (
	"context"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

var (
	latestSuccesses = statement("latest_successes")
	successBefore   = statement("success_before")
)

const (
	// latestSuccess is the outcome of that row.
	latestSuccess Outcome = "latest_success"
	// successLife is how long it is kept, which outlasts the interval of any schedule.
	successLife = 30 * 365 * 24 * time.Hour
)

// successKey sorts just before the job's records, and outside every search for them.
func successKey(jobKey string) string { return keys.Child(jobKey, keys.Run, "") }

// successOf returns the row to write for a run that has succeeded. Saving it never lowers its ticks.
// Its last tick is the latest success that was followed by a long gap, whose record may be gone.
func successOf(e *entry, history time.Duration) *entry {
	row := &entry{jobKey: e.jobKey, Record: Record{Tick: e.Tick, LastTick: fromMicros(0), Start: e.Start, Outcome: latestSuccess}}
	if !e.previous.IsZero() && e.Tick.Sub(e.previous) > history/2 {
		row.LastTick = e.previous
	}
	return row
}

// findPrevious sets previous in the runs that have just been claimed. It also reads the
// records, as a process of an older release writes no such row.
func findPrevious(ctx context.Context, q store.Querier, claimed []*entry) error {
	latest := map[string]int64{}
	for some := range slices.Chunk(claimed, 256) {
		err := q.Query(ctx, latestSuccesses, func(scan store.Scan) error {
			var key string
			var tick int64
			err := scan(&key, &tick)
			latest[key] = max(latest[key], tick)
			return err
		}, column[stmt.Bytes](some, func(e *entry) string { return e.jobKey }), column[stmt.Bytes](some, func(e *entry) string { return successKey(e.jobKey) }))
		if err != nil {
			return err
		}
	}
	for _, e := range claimed {
		tick := latest[e.jobKey]
		if tick >= e.Tick.UnixMicro() { // a later tick has overtaken it
			tick = 0
			if err := q.Query(ctx, successBefore, store.Into(&tick), []byte(successKey(e.jobKey)), []byte(tickKey(e.jobKey, e.Tick)), e.Tick.UnixMicro()); err != nil {
				return err
			}
		}
		if tick > 0 {
			e.previous = fromMicros(tick)
		}
	}
	return nil
}
