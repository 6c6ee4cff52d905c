package scheduler

import (
	"context"
	"errors"
	"maps"

	"math/rand/v2"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

// A job's row expires a fixed time after its next tick is due, so the index on the
// expiry also finds what is due, whichever release wrote the row.

var (
	dueTicks = statement("due_ticks")
	dueRuns  = statement("due_runs")
)

const (
	// An instance reads a page of what is due, and tries a random wave of it. So
	// instances seldom try the same jobs, and see each other's claims between waves.
	duePage = 1024
	maxWave = 128
	// commitLag is how long after its time a due row may become visible.
	commitLag = 15 * time.Second
	// maxPostponement is the longest back-off after transactions could not be started.
	maxPostponement = 5 * time.Second
	// postponementStep stretches a back-off, which starts from a millisecond.
	postponementStep = 20
)

// A line is the due work of one sort. Jobs that hold a transaction have fewer
// workers, and in a line of their own they keep no other job waiting.
type line struct {
	transactional bool
	runs, ticks   scan
	ready         []*job

	// Under Scheduler.mu.
	notBefore time.Time
	backoff   pause.Backoff
}

func newLine(transactional bool) *line {
	return &line{transactional: transactional, runs: scan{query: dueRuns}, ticks: scan{query: dueTicks}, backoff: pause.Backoff{Max: maxPostponement / postponementStep}}
}

// A position is a due row's place in a scan.
type position struct {
	due int64
	key []byte
}

// A scan walks the rows that are due, the oldest first.
type scan struct {
	query  *stmt.Statement
	wanted bool // a poll has seen a due row since the last walk began
	active bool
	at     position
	// floor is a time before which nothing of ours is due. It keeps the jobs that no
	// instance runs any more from being read again and again.
	floor, nextFloor int64
	safe             int64 // before which every due row was visible, as of the last poll
}

func (s *scan) restart() { *s = scan{query: s.query} }

func (s *scan) expect(due bool, now int64) {
	s.wanted, s.safe = s.wanted || due, max(now-commitLag.Microseconds(), 0)
	s.floor = min(s.floor, s.safe)
	if !s.wanted && !s.active { // the clock may have been set back
		s.floor = s.safe
	}
}

// A try is what this instance has lately done about a job. Scheduler.mu guards it.
type try struct {
	busy      bool
	notBefore time.Time // after one that came to nothing
	backoff   pause.Backoff
}

// serve starts what the line has workers for, and returns how long until it can do more.
func (l *loop) serve(ctx context.Context, line *line) (time.Duration, error) {
	l.mu.Lock()
	wait, idle := time.Until(line.notBefore), line.transactional && !l.anyTransactional
	for wait <= 0 && len(line.ready) > 0 && l.workers.Free(line.transactional) {
		l.execute(line, line.ready[0])
		line.ready = line.ready[1:]
	}
	l.mu.Unlock()
	switch {
	case idle:
		line.ticks.wanted, line.runs.wanted = false, false
		return pollInterval, nil
	case wait > 0:
		return wait, nil
	case !l.workers.Free(line.transactional):
		return pollInterval, nil // a worker that finishes wakes the loop
	}
	// Both are read in turn, so that neither retries nor ticks starve the other.
	wait = pollInterval
	for _, s := range []*scan{&line.runs, &line.ticks} {
		if s.active || s.wanted {
			if err := l.advance(ctx, line, s); err != nil {
				return 0, err
			}
			wait = 0
		}
	}
	return wait, nil
}

type dueRow struct {
	position
	kind []byte
}

// advance reads a page, and moves the scan up to the first row that is left to try.
func (l *loop) advance(ctx context.Context, line *line, s *scan) error {
	if !s.active {
		s.active, s.wanted, s.at, s.nextFloor = true, false, position{s.floor, []byte{0}}, s.safe
	}
	after, before := keys.Namespace(l.namespace)
	var rows []dueRow
	err := l.store.Quick(ctx, func(c *store.Conn) error {
		rows = rows[:0]
		return c.Query(ctx, s.query, func(scan store.Scan) error {
			var r dueRow
			err := scan(&r.due, &r.key, &r.kind)
			rows = append(rows, r)
			return err
		}, after, before, s.at.due, s.at.key, l.now().UnixMicro(), int64(duePage))
	})
	if err != nil {
		return err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	var candidates []*job
	for _, r := range rows {
		j := l.resolve(string(r.key), string(r.kind))
		if j != nil && j.transactional == line.transactional {
			s.nextFloor = min(s.nextFloor, r.due)
			if l.mayTry(j.key) {
				candidates = append(candidates, j)
			}
		}
		if len(candidates) == 0 {
			s.at = r.position
		}
	}
	rand.Shuffle(len(candidates), func(i, j int) { candidates[i], candidates[j] = candidates[j], candidates[i] })
	wave := min(len(candidates), maxWave, 4*l.workers.Limit(line.transactional))
	line.ready = append(line.ready, candidates[:wave]...)
	if len(rows) < duePage && wave == len(candidates) {
		s.active, s.floor = false, s.nextFloor
	}
	return nil
}

// mayTry and execute are called with the mutex held.
func (l *loop) mayTry(key string) bool {
	if _, unsettled := l.unsettled[key]; unsettled || l.upkeep.settling[key] {
		return false // its schedule may be about to change, and settling it brings another poll
	}
	t := l.tries[key]
	if t != nil && time.Now().Before(t.notBefore) {
		l.lookBy(t.notBefore)
		return false
	}
	return t == nil || !t.busy
}

func (l *loop) execute(line *line, j *job) {
	if j.kind == "" && l.jobs[j.key] != j || !l.mayTry(j.key) {
		return
	}
	t := l.tries[j.key]
	if t == nil {
		t = &try{backoff: pause.InOutageWithin(l.ledger.ttl)}
		l.tries[j.key] = t
	}
	t.busy = true
	release, due := sync.OnceFunc(func() { t.busy = false }), time.Time{}
	x := l.newExecution(l.crew.Stopping, l.crew.Working, j)
	x.abandon = true
	x.observe = func(st *state) {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.proven = true
		if j.overlap && st.runningAs(x.owner) != nil {
			release()
		}
		if next := st.due(); next.IsZero() || st.removed() {
			due = time.Time{}
		} else {
			due = time.Now().Add(next.Sub(st.now))
			if j.overlap {
				l.lookBy(due)
			}
		}
		if j.kind == "" && st.stored == nil && st.spec != j.settledSpec {
			l.unsettleLocked(j.key)
		}
	}
	x.postpone = func() time.Duration {
		l.mu.Lock()
		defer l.mu.Unlock()
		if time.Now().After(line.notBefore) { // those that fail together count once
			l.workers.Refused()
			line.notBefore = time.Now().Add(pollGap + postponementStep*line.backoff.Next())
		}
		return time.Until(line.notBefore)
	}
	free := l.workers.Take(line.transactional)
	l.crew.Go(func() {
		err := x.run()
		l.mu.Lock()
		release()
		if x.ran {
			t.notBefore = time.Now()
			t.backoff.Reset()
			line.backoff.Reset()
		} else {
			t.notBefore = time.Now().Add(pollGap + t.backoff.Next())
			due = t.notBefore
		}
		if !due.IsZero() {
			l.lookBy(due)
		}
		if errors.Is(err, ErrUnknownJob) {
			l.unsettleLocked(j.key) // its row has gone, and is to be made again
		}
		l.mu.Unlock()
		free()
		l.done(j.name, err)
	})
}

// forgetTries drops what is too old to slow the next try.
func (l *loop) forgetTries() {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.tries, func(_ string, t *try) bool { return !t.busy && time.Since(t.notBefore) > pollInterval })
}
