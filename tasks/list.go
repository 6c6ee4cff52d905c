package tasks

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
)

var (
	nextQueue  = statement("next_queue")
	countTasks = statement("count_tasks")
	countLine  = statement("count_line")
	listTasks  = statement("list_tasks")
)

// A State is where a task stands.
type State string

// The states.
const (
	// Waiting tasks are due, and wait for a worker.
	Waiting State = "waiting"
	// Delayed tasks wait for their time, or for a retry.
	Delayed State = "delayed"
	Running State = "running"
	// Dead tasks have used up their retries.
	Dead State = "dead"
	// Done and Cancelled come only from [Queue.Get]: the key's last run succeeded, or was dropped by Cancel.
	Done      State = "done"
	Cancelled State = "cancelled"
)

// MaxList is as far as List reaches into the tasks of one kind and state.
const MaxList = 10_000

// A Count says how many tasks a kind has in each state. Until an instance has merged a
// request, Debounce, Throttle, Once and Cancel are not reflected in it. Ordered
// requests that are behind another count as waiting.
type Count struct {
	Kind                            string
	Waiting, Delayed, Running, Dead int
	// Capped means that counting stopped at the limit, and there are more.
	Capped bool
	// Oldest is how long the first waiting task has been due.
	Oldest time.Duration
	// Paused means that [Queue.Pause] keeps its tasks from starting.
	Paused bool
	// Served means that a live instance handles the kind.
	Served bool
	// Abandoned is how many of the running tasks have lost their instance. One that handles the kind takes them over.
	Abandoned int
}

// Counts returns a count for each kind that has tasks or is paused, by name. It counts up to limit
// in each state, and takes time in proportion. Closing the pool ends it.
func (q *Queue) Counts(ctx context.Context, limit int) (counts []Count, err error) {
	if limit < 1 {
		return nil, fmt.Errorf("%w: a limit of %d would count nothing", ErrInvalid, limit)
	}
	// The metrics count in the background, and have nothing to close.
	err = q.store.WhileOpen(ctx, func(ctx context.Context) (err error) {
		counts, err = q.count(ctx, limit)
		return err
	})
	return counts, err
}

func (q *Queue) count(ctx context.Context, limit int) (counts []Count, err error) {
	err = q.store.Run(ctx, func(conn *store.Conn) error {
		counts = nil
		now, err := store.Now(ctx, conn)
		if err != nil {
			return err
		}
		served, err := q.servedKinds(ctx, conn, now)
		if err != nil {
			return err
		}
		return q.eachStored(ctx, conn, func(stored string, plain queue) error {
			if len(counts) == 0 || counts[len(counts)-1].Kind != plain.kind {
				counts = append(counts, Count{Kind: plain.kind, Served: served[plain.kind]})
			}
			return counts[len(counts)-1].add(ctx, conn, stored, plain, now.UnixMicro(), limit)
		})
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(counts, func(c Count) bool { return c == Count{Kind: c.Kind, Served: c.Served} }), nil
}

// add counts the rows with one value in their queue column.
func (c *Count) add(ctx context.Context, db store.Querier, stored string, plain queue, now int64, limit int) (err error) {
	var found Count
	var suspects, requested, requestedLater, requests int
	firstDue, firstRequested, size := now, now, min(limit, math.MaxInt-1)+1
	if stored == plain.twin().source() {
		err = db.Query(ctx, countLine, store.Into(&found.Waiting, &found.Delayed), []byte(stored), now, size)
	} else {
		err = db.Query(ctx, countTasks, store.Into(&found.Waiting, &found.Delayed, &suspects, &found.Running, &found.Dead,
			&firstDue, &requested, &requestedLater, &requests, &firstRequested, &c.Paused), []byte(stored), now, size, []byte(plain.settings()))
	}
	if err == nil && found.Running > 0 {
		var rows []string
		rows, err = abandoned(ctx, db, stored)
		c.Abandoned = min(c.Abandoned+len(rows), limit)
	}
	if stored != plain.stored { // these are rings, whose requests are counted in the line
		requested, requestedLater = 0, 0
	}
	waiting, delayed := c.Waiting+found.Waiting+suspects+requested, c.Delayed+found.Delayed+requestedLater
	running, dead := c.Running+found.Running, c.Dead+found.Dead
	c.Waiting, c.Delayed, c.Running, c.Dead = min(waiting, limit), min(delayed, limit), min(running, limit), min(dead, limit)
	c.Capped = c.Capped || max(waiting, delayed, running, dead, requests) > limit
	c.Oldest = max(c.Oldest, time.Duration(now-min(firstDue, firstRequested, now))*time.Microsecond)
	return err
}

// eachStored calls fn for each value of the queue column in the namespace, with its kind's plain queue.
func (q *Queue) eachStored(ctx context.Context, db store.Querier, fn func(stored string, plain queue) error) error {
	for after, before := keys.Namespace(q.namespace); ; {
		var found [][]byte
		if err := db.Query(ctx, nextQueue, store.Collect(&found), after, before); err != nil || len(found) == 0 {
			return err
		}
		after = slices.MinFunc(found, slices.Compare)
		_, kind := keys.Decode(string(after))
		if err := fn(string(after), q.queueOf(kind)); err != nil {
			return err
		}
	}
}

// A Query selects tasks.
type Query struct {
	// Kind is empty for all kinds.
	Kind  string
	State State
	// Offset and Limit select a page. The default limit is 100, and the two add up to
	// at most [MaxList].
	Offset, Limit int
}

// An Info describes a task, without its payload.
type Info struct {
	Kind string
	// Key is a generated one if the request had none. Retry, Discard and Cancel take it.
	Key   string
	State State
	// Time is when the task is due, when it began to run, or when it died or ended.
	Time time.Time
	// Attempts counts those that have started, and Error is that of the last to fail.
	Attempts int
	Error    string
	// Abandoned means that it is running, but has lost its instance.
	Abandoned bool
}

// List returns the tasks in one state, the earliest first. Of an ordered key it has only the first request.
func (q *Queue) List(ctx context.Context, query Query) (list []Info, err error) {
	end := query.Offset + cmp.Or(query.Limit, 100)
	if !slices.Contains([]State{Waiting, Delayed, Running, Dead}, query.State) {
		return nil, fmt.Errorf("%w: the state %q is none of waiting, delayed, running and dead", ErrInvalid, query.State)
	}
	if query.Offset < 0 || query.Limit < 0 || end < 0 || end > MaxList {
		return nil, fmt.Errorf("%w: a list reaches the first %d tasks, and not %d from %d", ErrInvalid, MaxList, query.Limit, query.Offset)
	}
	err = q.store.Run(ctx, func(conn *store.Conn) error {
		list = nil
		now, err := store.Now(ctx, conn)
		if err != nil {
			return err
		}
		add := func(in queue) error {
			found, err := (&view{Queue: q, db: conn, queue: in, now: now.UnixMicro()}).list(ctx, query.State, end)
			list = append(list, found...)
			return err
		}
		if plain := q.queueOf(query.Kind); query.Kind != "" {
			return cmp.Or(add(plain), add(plain.twin()))
		}
		return q.eachStored(ctx, conn, func(stored string, plain queue) error {
			for _, in := range plain.andTwin() {
				if in.stored == stored {
					return add(in)
				}
			}
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(list, func(a, b Info) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Key, b.Key))
	})
	return list[min(query.Offset, len(list)):min(end, len(list))], nil
}

// list merges requests as an exchange would, and writes nothing.
func (v *view) list(ctx context.Context, wanted State, size int) (list []Info, err error) {
	stored, from, until, unmerged := phase(wanted), int64(0), int64(never), 0
	switch wanted {
	case Waiting:
		until, unmerged = v.now, size
	case Delayed:
		stored, from, unmerged = waiting, v.now+1, size
	case Running, Dead, Done, Cancelled:
	}
	var found []string
	if err := v.db.Query(ctx, listTasks, store.Collect(&found), []byte(v.queue.stored), string(stored), from, until, size, unmerged); err != nil {
		return nil, err
	}
	slices.Sort(found)
	all, err := v.describe(ctx, slices.Compact(found))
	return slices.DeleteFunc(all, func(i Info) bool { return i.State != wanted }), err
}

// describe leaves out the rows of which nothing is known.
func (v *view) describe(ctx context.Context, rows []string) (all []Info, err error) {
	if err := v.load(ctx, rows); err != nil {
		return nil, err
	}
	if err := v.advanceLines(ctx, rows); err != nil {
		return nil, err
	}
	lost, err := v.abandoned(ctx)
	if err != nil {
		return nil, err
	}
	for _, s := range v.states {
		is := State(s.phase())
		switch due := s.due(); {
		case due <= v.now:
			is = Waiting
		case due != never:
			is = Delayed
		case s.phase() == resting:
			is = s.Ended
		}
		if is != "" {
			all = append(all, Info{v.queue.kind, v.queue.key(s.key), is, time.UnixMicro(s.time()).UTC(), s.attempt, s.Error, is == Running && slices.Contains(lost, s.key)})
		}
	}
	return all, nil
}

func (v *view) abandoned(ctx context.Context) ([]string, error) {
	for _, s := range v.states {
		if s.phase() == running {
			return abandoned(ctx, v.db, v.queue.stored)
		}
	}
	return nil, nil
}
