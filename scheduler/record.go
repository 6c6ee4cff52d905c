package scheduler

import (
	"encoding/binary"
	"time"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/work"
)

// An Outcome is what became of an attempt, or of a stretch of ticks.
type Outcome string

// The outcomes. All but the first two are final.
const (
	Pending   Outcome = "pending" // a retry, or a run that was asked for, put off or left over
	Running   Outcome = "running"
	Succeeded Outcome = "succeeded"
	Failed    Outcome = "failed" // returned an error, or panicked
	TimedOut  Outcome = "timed_out"
	Crashed   Outcome = "crashed" // lost its process, its lock or its transaction
	Stopped   Outcome = "stopped" // cut short by a shutdown, and to be run again
	Skipped   Outcome = "skipped" // an earlier tick was still running
	Missed    Outcome = "missed"  // no instance ran it in time
	Paused    Outcome = "paused"
)

// results pairs the outcomes of an attempt with package work's.
var results = map[Outcome]work.Result{Succeeded: work.Succeeded, Failed: work.Failed, TimedOut: work.TimedOut, Crashed: work.Crashed, Stopped: work.Stopped}

func outcomeOf(r work.Result) (found Outcome) {
	for outcome, result := range results {
		if result == r {
			found = outcome
		}
	}
	return found
}

// A Record is an entry in a job's history.
type Record struct {
	Job string
	// Kind is that of a stored schedule. It is set only in the records that hooks are given.
	Kind string
	Tick time.Time
	// LastTick equals Tick, except in a stretch of ticks that did not run.
	LastTick time.Time
	// Spec is that of such a stretch, if it was recorded.
	Spec     string
	OnDemand bool // from RunNow or Rerun
	// Attempt is zero for ticks that did not run.
	Attempt  int
	Instance string // "hostname:pid"
	// Start is by the database's clock. While pending, it is the earliest start.
	Start time.Time
	// Duration, for a crash, runs until the crash was noticed.
	Duration time.Duration
	Outcome  Outcome
	Error    string // the first 4 KB
}

const maxErrorText = 4096

// An entry is a Record as it is stored.
type entry struct {
	Record
	jobKey        string
	crashes       int // of earlier attempts at the tick
	transactional bool
	lockName      string    // held while running; a stretch has its spec there
	owner         string    // tells one claim from another
	previous      time.Time // for [Run.Previous], once it has been claimed; not stored
}

// leftOver reports a tick that is off the schedule, after a pause or a change of spec, and has yet to be claimed.
func (e *entry) leftOver() bool {
	return e.Outcome == Pending && e.Attempt == 1 && !e.OnDemand && e.owner == ""
}

func (e *entry) open() bool { return e.Outcome == Pending || e.Outcome == Running }

// key sorts a job's entries by tick, then attempt.
func (e *entry) key() string {
	if e.Outcome == latestSuccess {
		return successKey(e.jobKey)
	}
	suffix := append([]byte(tickKey(e.jobKey, e.Tick)), byte(number(e.OnDemand)))
	return string(binary.BigEndian.AppendUint32(suffix, uint32(e.Attempt)))
}

func tickKey(jobKey string, tick time.Time) string {
	return keys.Child(jobKey, keys.Run, string(binary.BigEndian.AppendUint64(nil, uint64(max(tick.UnixMicro(), 0)))))
}

func number(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

func fromMicros(n int64) time.Time { return time.UnixMicro(n).UTC() }
