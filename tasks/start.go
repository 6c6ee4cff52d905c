package tasks

// This is the part of an exchange that chooses which tasks start.

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sqllock/sqllock/internal/store"
)

var runningSince = statement("running_since")

// twinWait is how long a task is put off while its key is running in the kind's other queue.
const twinWait = int64(250 * time.Millisecond / time.Microsecond)

// start starts the due tasks among keys, those that have waited longest first.
func (x *exchange) start(ctx context.Context, keys []string) error {
	s, settings := x.search, x.states[x.queue.settings()]
	if len(x.partial) > 0 {
		s.from.request, s.moreRequests = 0, true
	}
	s.full = settings.Paused
	var due []*state
	for _, key := range keys {
		if st := x.states[key]; st.due() <= x.now && !x.partial[key] {
			due = append(due, st)
		}
	}
	if s.full || s.capacity == 0 || len(due) == 0 || s.alone && len(due) > 1 {
		return nil
	}
	due, err := x.withoutRunningTwins(ctx, due)
	if err != nil {
		return err
	}
	capacity := s.capacity
	if limit := s.handler.limit; limit > 0 {
		if err := x.takeCensus(ctx); err != nil {
			return err
		}
		free := limit - len(s.census.running)
		capacity, s.full = min(capacity, free), free <= min(capacity, len(due))
	}

	slices.SortFunc(due, func(a, b *state) int {
		return cmp.Or(cmp.Compare(a.due(), b.due()), cmp.Compare(a.Next.Order, b.Next.Order))
	})
	suspects := s.suspects
	for _, st := range due {
		isSuspect := st.phase() == suspect
		if isSuspect && suspects == 0 {
			continue
		}
		// A crash counts for the tasks that are claimed ahead, so none of them may have had one.
		if len(x.started) >= s.workers && st.Crashes > 0 {
			s.metCrashed = true
			break
		}
		if len(x.started) >= capacity || !settings.admit(s.handler.rate, x.now) {
			break
		}
		if isSuspect {
			suspects--
		}
		a := &attempt{handler: s.handler, queue: x.queue, key: st.key, suspect: isSuspect, owner: s.nextOwner()}
		st.start(a.owner, s.handler.inTx != nil, x.now)
		a.task, a.origins = newTask(x.queue, st.key, st.attempt), st.Serving.Origins
		x.started = append(x.started, a)
	}
	return nil
}

func newTask(q queue, row string, attempt int) Task {
	key := q.key(row)
	if strings.HasPrefix(key, generated) {
		key = ""
	}
	return Task{Kind: q.kind, Key: key, Attempt: attempt}
}

// withoutRunningTwins keeps a key that has both ordered and other requests from running twice at once.
func (x *exchange) withoutRunningTwins(ctx context.Context, due []*state) ([]*state, error) {
	if !x.search.twinRuns {
		return due, nil
	}
	twin := x.queue.twin()
	rows, err := x.runningAmong(ctx, column[[]string](due, func(s *state) string { return twin.row(x.queue.key(s.key)) }))
	for _, row := range rows {
		x.states[x.queue.row(twin.key(row))].putOff(x.now + twinWait)
	}
	return slices.DeleteFunc(due, func(s *state) bool { return s.due() > x.now }), err
}

// A census lists the tasks of a kind that were running at some moment. Any other that
// is running now has started since, because tasks start only under the kind's lock. So the
// next census need not read the index entries of finished work, which an old snapshot keeps.
type census struct {
	running []string
	// clock is that moment by the database, and asked is a little before it by this host.
	clock int64
	asked time.Time
}

func (x *exchange) takeCensus(ctx context.Context) error {
	last := x.search.census
	var since int64
	if !last.asked.IsZero() {
		since = min(last.clock, x.now-time.Since(last.asked).Microseconds()) // the clock may have been set back
	}
	rows, err := x.runningAmong(ctx, slices.Clone(last.running))
	if err != nil {
		return err
	}
	if err := x.db.Query(ctx, runningSince, store.Collect(&rows), []byte(x.queue.stored), []byte(x.queue.twin().stored), since); err != nil {
		return err
	}
	slices.Sort(rows)
	endedJustNow := func(row string) bool { return x.states[row] != nil && x.states[row].phase() != running }
	x.search.census = census{slices.DeleteFunc(slices.Compact(rows), endedJustNow), x.now, x.began}
	return nil
}
