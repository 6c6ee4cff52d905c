package scheduler

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/loops"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

var (
	specsOf      = statement("specs_of")
	changedKeys  = statement("stored_changed")
	jobsAhead    = statement("jobs_ahead")
	runningSince = statement("running_since")
)

const (
	// upkeepBatch is how many jobs are brought into line at once.
	upkeepBatch = 2048
	// auditInterval is how often the rows of one page of added jobs are checked.
	auditInterval = 5 * time.Second
	// aheadInterval spaces out the search for jobs written in the future, by an
	// instance that has not itself seen the clock go back.
	aheadInterval = time.Minute
)

type upkeep struct {
	auditPage             int
	lastAudit             time.Time
	lastAhead, lastProbes time.Time
	lastForgetting        time.Time

	// Under Scheduler.mu.
	settling map[string]bool // by job key
	touching bool
	probing  map[string]bool // by owner
}

// An added job is unsettled until its row is known to exist with the schedule in force.

func (l *loop) unsettle(keys ...string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range keys {
		delete(l.upkeep.settling, key)
		l.unsettleLocked(key)
	}
}

func (s *Scheduler) unsettleLocked(key string) {
	if j := s.jobs[key]; j != nil && !j.wrapped {
		s.unsettled[key] = struct{}{}
		s.lookBy(time.Now())
	}
}

// A settlement is some unsettled jobs, and what their rows had.
type settlement struct {
	keys stmt.Bytes
	rows map[string]jobRow
}

type jobRow struct {
	spec              string
	lastTick, expires int64
	stored            bool
}

// misfiled reports whether the row's expiry hides a tick that is due, as after an edit by hand.
func (r jobRow) misfiled(s Schedule, now time.Time) bool {
	filed := r.expires - forgetAfter.Microseconds()
	return s.zone != nil && r.expires != math.MaxInt64 && filed > now.UnixMicro() && s.Next(fromMicros(r.lastTick)).UnixMicro() < filed
}

func (l *loop) readUnsettled(ctx context.Context, c *store.Conn) (s settlement, err error) {
	l.mu.Lock()
	for key := range l.unsettled {
		if len(l.upkeep.settling) >= upkeepBatch {
			break
		} else if !l.upkeep.settling[key] {
			delete(l.unsettled, key)
			s.keys, l.upkeep.settling[key] = append(s.keys, key), true
		}
	}
	l.mu.Unlock()
	if len(s.keys) == 0 {
		return s, nil
	}
	s.rows = map[string]jobRow{}
	return s, c.Query(ctx, specsOf, func(scan store.Scan) error {
		var key string
		var r jobRow
		err := scan(&key, &r.spec, &r.lastTick, &r.expires, &r.stored)
		s.rows[key] = r
		return err
	}, s.keys)
}

// settle creates the jobs that are missing, and replaces the specs that are not in
// force. A stored schedule of the same name overrules every registration.
func (l *loop) settle(s *settlement) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range s.keys {
		j := l.jobs[key]
		if j == nil || j.wrapped {
			delete(l.upkeep.settling, key)
			continue
		}
		row, exists := s.rows[key]
		seen := row.spec
		inForce, err := l.ledger.specs.read(l.inForce(j.name))
		if err != nil {
			l.crew.Go(func() { l.ledger.reportSpec(l.crew.Stopping, j.key, err) })
		}
		if exists && (row.stored || inForce.zone == nil || seen == inForce.String() && !row.misfiled(inForce, l.now())) {
			j.settledSpec = seen
			delete(l.upkeep.settling, key)
			continue
		}
		schedule := cmp.Or(inForce, j.schedule)
		j.settledSpec = schedule.String()
		l.crew.Go(func() { l.adopt(j, schedule, seen) })
	}
	s.keys = nil
	if len(l.unsettled) > 0 {
		l.lookBy(time.Now())
	}
}

// adopt creates the job, or replaces the spec that it was seen to have.
func (l *loop) adopt(j *job, s Schedule, seen string) {
	ctx, cancel := context.WithTimeout(l.crew.Stopping, l.ledger.patience())
	defer cancel()
	st, err := l.ledger.update(ctx, change{
		key:  j.key,
		spec: s.String(),
		seed: func(st *state) { st.adopt(s, st.now) }, // a new job does not backfill
		apply: func(st *state) {
			if st.spec == seen && st.stored == nil {
				st.adopt(s, st.now)
				st.changed = st.changed || seen == s.String() // to be filed afresh
			}
		},
	})
	if err != nil {
		_ = pause.For(ctx, time.Second)
	}
	l.mu.Lock()
	delete(l.upkeep.settling, j.key)
	l.lookBy(time.Now())
	if err != nil || st.over() || st.spec != s.String() {
		l.unsettleLocked(j.key)
	}
	l.mu.Unlock()
	l.done(j.name, err)
}

// audit has the next few added jobs settled again. A row that a restore or another
// process has deleted is due nowhere, so nothing else would show that it is gone.
func (l *loop) audit() {
	l.mu.Lock()
	defer l.mu.Unlock()
	u := &l.upkeep
	if len(l.pages) == 0 || time.Since(u.lastAudit) < auditInterval {
		return
	}
	u.lastAudit = time.Now()
	if u.auditPage >= len(l.pages) {
		u.auditPage = 0
	}
	for _, j := range l.pages[u.auditPage].jobs {
		l.unsettleLocked(j.key)
	}
	u.auditPage++
}

// keepUp does what a poll has shown the need for, other than starting jobs.
func (l *loop) keepUp(ctx context.Context, c *store.Conn, o outlook, clockSetBack bool) error {
	u := &l.upkeep
	after, before := keys.Namespace(l.namespace)
	if time.Since(u.lastForgetting) > pollInterval {
		u.lastForgetting = time.Now()
		l.forgetTries()
	}
	if clockSetBack {
		u.lastAhead = time.Time{}
	}
	l.mu.Lock()
	touching := u.touching
	l.mu.Unlock()

	var outOfLine []string
	if o.storedChanged && !touching {
		if err := c.Query(ctx, changedKeys, store.Collect(&outOfLine), after, before, int64(upkeepBatch)); err != nil {
			return err
		}
	}
	if time.Since(u.lastAhead) > aheadInterval && !touching {
		n := len(outOfLine)
		if err := c.Query(ctx, jobsAhead, store.Collect(&outOfLine), after, before, o.now+clockSlack.Microseconds(), int64(upkeepBatch)); err != nil {
			return err
		}
		if len(outOfLine) == n {
			u.lastAhead = time.Now()
		}
	}
	l.touch(outOfLine)
	if o.firstRunning.Valid {
		return l.probe(ctx, c, fromMicros(o.firstRunning.Int64))
	}
	return nil
}

// touch has the ledger lock the jobs, which brings them into line.
func (l *loop) touch(jobKeys []string) {
	if len(jobKeys) == 0 {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.upkeep.touching = true
	l.crew.Go(func() {
		ctx, cancel := context.WithTimeout(l.crew.Stopping, l.ledger.patience())
		defer cancel()
		var all sync.WaitGroup
		for _, key := range jobKeys {
			all.Go(func() {
				st, err := l.ledger.update(ctx, change{key: key})
				if err == nil && st.changed || errors.Is(err, ErrUnknownJob) || len(jobKeys) >= upkeepBatch {
					l.lookSoon()
				}
				if err != nil && !loops.Outage(err) && ctx.Err() == nil { // the loop reports an outage
					_, name := keys.Decode(key)
					l.done(name, err)
				}
			})
		}
		all.Wait() // what fails is found again
		l.mu.Lock()
		defer l.mu.Unlock()
		l.upkeep.touching = false
	})
}

// probe looks, every quarter of a TTL, for a dead instance behind each run that is not ours.
func (l *loop) probe(ctx context.Context, c *store.Conn, firstStart time.Time) error {
	interval, now := l.ledger.ttl/4, l.now()
	// A run that started in the future did so before the clock was set back.
	wait := interval - time.Since(l.upkeep.lastProbes)
	if age := now.Sub(firstStart); age > -clockSlack {
		wait = max(wait, interval-age)
	}
	if wait > 0 {
		l.lookIn(wait)
		return nil
	}
	after, before := keys.Namespace(l.namespace)
	l.upkeep.lastProbes = time.Now()
	l.lookIn(interval)
	return c.Query(ctx, runningSince, func(scan store.Scan) error {
		var e entry
		var kind []byte
		var tick int64
		if err := scan(&e.jobKey, &kind, &e.owner, &e.lockName, &e.transactional, &tick, &e.Attempt, &e.OnDemand); err != nil {
			return err
		}
		e.Tick = fromMicros(tick)
		l.mu.Lock()
		defer l.mu.Unlock()
		if j := l.resolve(e.jobKey, string(kind)); j != nil && !l.active[e.owner] && !l.upkeep.probing[e.owner] {
			l.upkeep.probing[e.owner] = true
			l.crew.Go(func() { l.recover(j, &e) })
		}
		return nil
	}, after, before, now.Add(-interval).UnixMicro(), now.Add(clockSlack).UnixMicro())
}

func (l *loop) recover(j *job, e *entry) {
	st, err := l.recoverRun(l.crew.Stopping, j, e)
	l.mu.Lock()
	delete(l.upkeep.probing, e.owner)
	l.mu.Unlock()
	if st != nil {
		l.lookSoon()
	}
	l.done(j.name, err)
}
