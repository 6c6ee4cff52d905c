package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"time"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/txn"
)

var history = statement("history")

// Pause stops every instance from starting the job's ticks and retries. A run in
// progress goes on. Of the ticks that are already overdue, the latest can still be
// caught up on after Resume, and the others are missed. Like the other controls, it needs neither Add nor Run.
func (s *Scheduler) Pause(ctx context.Context, name string) error {
	return s.control(ctx, name, (*state).pause)
}

// Resume undoes Pause. The ticks in between are recorded as paused, and not run.
func (s *Scheduler) Resume(ctx context.Context, name string) error {
	return s.control(ctx, name, (*state).resume)
}

// ResumeIf is Resume for a job as Find has shown it. If the job has changed since
// [Job.AsOf], as by another pause, it returns [ErrChanged].
func (s *Scheduler) ResumeIf(ctx context.Context, seen Job) error {
	var refusal error
	err := s.control(ctx, seen.Name, func(st *state) {
		refusal = nil
		if st.paused && st.version > seen.AsOf.UnixMicro() {
			refusal = ErrChanged
			return
		}
		st.resume()
	})
	return cmp.Or(err, refusal)
}

// RunNow asks for one run outside the schedule, even of a paused job. Some
// instance starts it within about two seconds, or after a run in progress. While
// one request is waiting, another adds nothing. A wrapped job has no loop to hear
// it, and makes the extra run at its next tick.
func (s *Scheduler) RunNow(ctx context.Context, name string) error {
	return s.control(ctx, name, (*state).runNow)
}

// loadTick is a change's load for the records of one tick.
func loadTick(key string, tick time.Time, into *[]*entry) func(context.Context, store.Querier) error {
	return func(ctx context.Context, q store.Querier) (err error) {
		*into, err = readEntries(ctx, q, history, []byte(tickKey(key, tick)), []byte(tickKey(key, tick.Add(time.Microsecond))), int64(math.MaxInt32))
		return err
	}
}

func (s *Scheduler) control(ctx context.Context, name string, apply func(*state)) error {
	return s.change(ctx, name, change{apply: apply})
}

func (s *Scheduler) change(ctx context.Context, name string, c change) error {
	if err := txn.Aside(ctx, s.store); err != nil {
		return err
	}
	c.key = s.jobKey(name)
	if j := s.added(c.key); j != nil {
		c.seed = func(st *state) { st.adopt(j.schedule, st.now) }
	}
	st, err := s.ledger.update(ctx, c)
	if err == nil && st.removed() {
		err = ErrUnknownJob
	}
	if err != nil {
		return fmt.Errorf("%w: job %.100q", err, name)
	}
	s.lookSoon()
	return nil
}

// A Query selects from a job's history.
type Query struct {
	Job string
	// Since and Before bound Record.Tick, unless zero. Since is included.
	Since, Before time.Time
	// Limit is 100 if zero.
	Limit int
}

// History returns a job's records, the latest tick first.
func (s *Scheduler) History(ctx context.Context, q Query) ([]Record, error) {
	if q.Limit < 0 {
		return nil, fmt.Errorf("sqllock: history limit %d is negative", q.Limit)
	}
	key := s.jobKey(q.Job)
	after, before := keys.Children(key, keys.Run)
	if !q.Since.IsZero() {
		after = []byte(tickKey(key, q.Since))
	}
	if !q.Before.IsZero() {
		before = []byte(tickKey(key, q.Before))
	}
	var entries []*entry
	err := s.store.Run(ctx, func(c *store.Conn) (err error) {
		entries, err = readEntries(ctx, c, history, after, before, int64(cmp.Or(q.Limit, 100)))
		return err
	})
	if err != nil {
		return nil, err
	}
	return records(entries), nil
}

func records(entries []*entry) []Record {
	return column[[]Record](entries, func(e *entry) Record { return e.Record })
}
