package tasks

// This file has the rules for one key, without I/O. Times and durations are
// microseconds by the database's clock.
//
//	            request                start
//	resting ─────────────► waiting ─────────────► running
//	   ▲                   ▲  │ ▲                  │ │ │
//	   ├────── cancel ─────│──┘ └─ retry, or a ────┘ │ │
//	   │                   │       request meanwhile │ │
//	   │  request or Retry │                         │ │
//	   ├───── Discard ── dead ◄── no retry is left ──┘ │
//	   └──────────────────── success ──────────────────┘

import (
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sqllock/sqllock/internal/work"
)

const (
	never = math.MaxInt64
	// farFuture, plus its place in the order of requests, is the expiry of a row that has one.
	farFuture = 1 << 62
	// keepEnded is how long Get can tell what became of a key.
	keepEnded = int64(24 * time.Hour / time.Microsecond)
)

// A phase is the state column of a row.
type phase string

const (
	resting phase = "resting" // has a row only for Get, or while Throttle or Once holds the key back
	waiting phase = "waiting"
	// suspect is waiting, with one crash left. An instance runs one suspect at a time,
	// so that a task which kills its process takes no other to the grave.
	suspect phase = "suspect"
	running phase = "running"
	dead    phase = "dead"
)

// An action is what a row of sqllock_task_requests asks for.
type action string

const (
	enqueue  action = "enqueue"
	cancel   action = "cancel"
	complete action = "complete" // commits with the writes of HandleTx
	// An ordered request waits in a queue that nobody polls, and another row rings for its key.
	line action = "line"
	ring action = "ring"
)

type request struct {
	id          int64
	action      action
	time, start int64
	size        int64 // of the payload
	terms
}

// terms are stored as JSON.
type terms struct {
	Quiet    int64  `json:"quiet,omitzero"`
	MaxWait  int64  `json:"max_wait,omitzero"`
	Throttle int64  `json:"throttle,omitzero"`
	Once     int64  `json:"once,omitzero"`
	Origin   string `json:"origin,omitzero"` // the requester's span
	// Holder and Claim name the attempt that has completed.
	Holder string `json:"holder,omitzero"`
	Claim  int64  `json:"claim,omitzero"`
}

// A demand is a run that is owed, merged from requests and retries.
type demand struct {
	Due int64 `json:"due,omitzero"`
	// Deadline is as far as a debounced request may put Due off.
	Deadline int64 `json:"deadline,omitzero"`
	Throttle int64 `json:"throttle,omitzero"`
	Once     int64 `json:"once,omitzero"`
	// Origins are those of its last few requests, with spaces between.
	Origins string `json:"origins,omitzero"`
	// Order is the id of its first request.
	Order int64 `json:"order,omitzero"`
}

const maxOrigins = 8

func (d demand) merged(other *demand) *demand {
	if other != nil {
		d = demand{min(d.Due, other.Due), min(d.Deadline, other.Deadline), max(d.Throttle, other.Throttle), max(d.Once, other.Once),
			joinOrigins(d.Origins, other.Origins), min(d.Order, other.Order)}
	}
	return &d
}

func joinOrigins(a, b string) string {
	all := slices.Compact(strings.Fields(a + " " + b))
	return strings.Join(all[:min(len(all), maxOrigins)], " ")
}

// A memo is the part of a state that no query needs. It is stored as JSON.
type memo struct {
	Next *demand `json:"next,omitzero"`
	// Serving is what the current attempt, or a dead task's last, was for. It has no times.
	Serving       demand `json:"serving,omitzero"`
	Cancelled     bool   `json:"cancelled,omitzero"` // the current attempt is not to be retried
	Transactional bool   `json:"transactional,omitzero"`
	Failures      int    `json:"failures,omitzero"`
	Crashes       int    `json:"crashes,omitzero"`
	Error         string `json:"error,omitzero"`
	NotBefore     int64  `json:"not_before,omitzero"` // for throttled requests
	DoneUntil     int64  `json:"done_until,omitzero"` // requests are dropped until then
	// Ended is what became of a key that is resting.
	Ended State `json:"ended,omitzero"`
	// Paused is in the row of a kind's settings, whose NotBefore is the next start that its rate allows.
	Paused   bool  `json:"paused,omitzero"`
	PausedAt int64 `json:"paused_at,omitzero"`
}

// An owner names one attempt: the lease of its instance, and a number under that lease.
type owner struct {
	holder string
	claim  int64
}

type state struct {
	key string
	// ordered means that it serves its requests one by one. anonymous means that its key was generated.
	ordered, anonymous bool
	// cancelledTo is the id of a Cancel, before which the requests in its line are to be dropped.
	cancelledTo int64

	memo
	owner   owner // zero unless running
	dead    bool
	since   int64 // it began running, died or ended
	attempt int
	size    int64 // of the payload

	source                      int64 // the request whose payload is to be stored, or zero
	stored, wasRunning, changed bool
}

func (s *state) phase() phase {
	switch {
	case s.owner != owner{}:
		return running
	case s.dead:
		return dead
	case s.Next == nil:
		return resting
	case s.Crashes >= work.MaxCrashes-1:
		return suspect
	}
	return waiting
}

// due is when the task may start, or never.
func (s *state) due() int64 {
	if s.Next == nil || s.phase() == running {
		return never
	}
	return s.Next.Due
}

// expiry is when the row is of no more use.
func (s *state) expiry(keepDead int64) int64 {
	switch heldBack, p := max(s.NotBefore, s.DoneUntil), s.phase(); {
	case p == waiting, p == suspect:
		return farFuture + s.Next.Order
	case s.ordered && p != resting: // also when dead, as it holds up its line
		return farFuture + s.Serving.Order
	case p == resting && s.Paused:
		return never
	case p == resting && s.Ended == "":
		return heldBack
	case p == resting:
		return max(heldBack, s.since) + keepEnded
	case p == dead:
		return max(heldBack, s.since+keepDead)
	}
	return never
}

func (s *state) apply(r request, now int64) {
	switch r.action {
	case enqueue:
		s.enqueue(r, now)
	case cancel:
		s.cancel(r.id, now)
	case complete:
		s.end(owner{r.Holder, r.Claim}, ending{outcome: Succeeded}, now)
	case line, ring: // the key has been loaded, and so gets the first in its line
	}
}

func (s *state) enqueue(r request, now int64) {
	if r.time < s.DoneUntil {
		return
	}
	s.size, s.source, s.changed = r.size, r.id, true
	if s.dead && s.diedOfCrashes() {
		return // Retry gives it the latest payload
	}
	start := r.start
	if start == r.time { // it asked for no delay, so a clock that has been set back adds none
		start = min(start, now)
	}
	asked := demand{start + r.Quiet, start + r.MaxWait, r.Throttle, r.Once, r.Origin, r.id}
	if r.Throttle > 0 {
		asked.Due, asked.Deadline = max(asked.Due, s.NotBefore), max(asked.Deadline, s.NotBefore)
	}
	s.Next = asked.merged(s.Next)
	if r.Quiet > 0 {
		s.Next.Due = min(asked.Due, s.Next.Deadline)
	}
	if s.phase() != running {
		s.afresh()
	}
}

// advance serves the first request in an ordered key's line. It is due no sooner than
// now, so that a long line takes turns with other keys.
func (s *state) advance(first request, now int64) {
	if first.start == first.time { // it asked for no delay
		first.start = now
	}
	due := max(first.start, now)
	s.Next, s.size, s.source, s.Crashes = &demand{Due: due, Deadline: due, Origins: first.Origin, Order: first.id}, first.size, first.id, 0
	s.afresh()
}

func (s *state) diedOfCrashes() bool { return s.Crashes >= work.MaxCrashes }

// afresh forgets earlier attempts, but not that they crashed. Otherwise a task that kills
// its process, and is requested often, would go on doing so.
func (s *state) afresh() {
	s.dead, s.attempt, s.Failures, s.Error, s.Serving, s.Ended, s.changed = false, 0, 0, "", demand{}, "", true
}

// rest ends a run. If no other is owed, it keeps what became of the key.
func (s *state) rest(ended State, now int64) {
	attempts := s.attempt
	s.afresh()
	if s.Next == nil && !s.anonymous {
		s.Ended, s.attempt, s.since = ended, attempts, now
	}
}

// cancel drops the run that is owed. A running attempt goes on, and a dead task stays.
func (s *state) cancel(id, now int64) {
	if s.ordered {
		s.cancelledTo = id
		if s.Serving.Order > id || s.Next != nil && s.Next.Order > id {
			return // that request came later, but was seen first
		}
	}
	switch s.phase() {
	case running:
		s.Next, s.Cancelled, s.changed = nil, true, true
	case waiting, suspect:
		s.Next = nil
		s.rest(Cancelled, now)
	case resting, dead:
	}
}

// revive makes a dead task due.
func (s *state) revive(now int64) {
	next := s.Serving
	next.Due, next.Deadline = now, now
	s.Next, s.Crashes = &next, 0
	s.afresh()
}

// discard forgets a dead task.
func (s *state) discard(int64) {
	s.Crashes = 0
	s.afresh()
}

func (s *state) start(by owner, transactional bool, now int64) {
	s.Serving = demand{Throttle: s.Next.Throttle, Once: s.Next.Once, Origins: s.Next.Origins}
	if s.ordered {
		s.Serving.Order = s.Next.Order
	}
	s.Next, s.owner, s.Transactional, s.since, s.changed = nil, by, transactional, now, true
	s.attempt++
	if s.Serving.Throttle > 0 {
		s.NotBefore = now + s.Serving.Throttle
	}
}

// putOff delays a task that is due, but cannot start.
func (s *state) putOff(until int64) { s.Next.Due, s.changed = until, true }

// A rate spaces out a kind's starts. The zero value is no limit.
type rate struct {
	interval int64
	// slack is how late a start may be and still keep its place. A fast rate needs some,
	// as an exchange takes longer than its interval.
	slack int64
}

// newRate lengthens the interval by the slack's share, so that no period has more than n starts.
func newRate(n int, per time.Duration) rate {
	var slack time.Duration
	if per/time.Duration(n) < 100*time.Millisecond {
		slack = min(per/50, 20*time.Millisecond)
	}
	return rate{((per + slack).Microseconds() + int64(n) - 1) / int64(n), slack.Microseconds()}
}

// burst is the most tasks that may start at once.
func (r rate) burst() int {
	if r.interval == 0 {
		return math.MaxInt
	}
	return int(r.slack/r.interval) + 1
}

// admit is for a kind's settings. It reports whether one more task may start, and counts it.
func (s *state) admit(r rate, now int64) bool {
	if s.Paused || r.interval == 0 {
		return !s.Paused
	}
	if s.NotBefore > now+r.interval { // the clock has been set back, or the rate raised
		s.NotBefore, s.changed = now+r.interval, true
	}
	if s.NotBefore > now {
		return false
	}
	s.NotBefore, s.Ended, s.changed = max(s.NotBefore, now-r.slack)+r.interval, Done, true // Ended keeps the row
	return true
}

// An ending says how an attempt ended. Without an outcome, its function was never called.
type ending struct {
	outcome Outcome
	err     string
	retries work.Retries
	// survived means that a crash cost only the transaction, and not the instance its lease.
	survived bool
	delay    int64 // for one that was never called, or has snoozed
}

// end reports whether the attempt was still running.
func (s *state) end(attempt owner, e ending, now int64) bool {
	if s.phase() != running || s.owner != attempt {
		return false
	}
	served, cancelled, requested := s.Serving, s.Cancelled, s.Next != nil
	s.owner, s.Cancelled, s.Transactional, s.changed = owner{}, false, false, true
	if e.outcome == Succeeded && served.Once > 0 {
		s.Next, s.DoneUntil = nil, now+served.Once
	}
	if e.outcome == Succeeded {
		s.Crashes = 0
		s.rest(Done, now)
		return true
	}
	delay, owed := s.count(e)
	holdsBackRequest := requested && s.diedOfCrashes()
	switch {
	case cancelled && !holdsBackRequest:
		s.rest(Cancelled, now)
		return true
	case owed:
		served.Due, served.Deadline = now+delay, now+delay
		s.Next, s.Serving = served.merged(s.Next), demand{}
	case !requested || s.diedOfCrashes():
		s.Next, s.dead, s.since = nil, true, now
		return true
	}
	if requested { // it gets its own retries
		s.afresh()
	}
	return true
}

// count counts an attempt that did not succeed, and says whether another is owed.
func (s *state) count(e ending) (delay int64, owed bool) {
	result := work.Failed
	switch e.outcome {
	case "":
		s.attempt--
		return e.delay, true
	case Snoozed:
		return e.delay, true
	case Stopped: // no fault of the task's, however often it happens
		return 0, true
	case Crashed:
		if e.survived { // it kills no instance, so it has its retries, and no fewer tries than a crash
			e.retries.Max = max(e.retries.Max, work.MaxCrashes-1)
			s.Failures++
			break
		}
		result = work.Crashed
		s.Crashes++
	default:
		s.Failures++
	}
	s.Error = e.err
	wait, owed := e.retries.After(result, s.Failures+s.Crashes, s.Crashes, true)
	return wait.Microseconds(), owed
}
