package tasks

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/trouble"
)

var (
	lockQueue  = statement("lock_queue", dialect.Sessions)
	lockStates = statement("lock_states", dialect.Sessions)
	candidates = statement("candidates")
)

// maxIdle is how long a frozen instance can keep others from a kind.
const maxIdle = 5 * time.Second

// An exchange is the one way in which sqllock_tasks changes. It is a transaction that
// holds a kind's lock, merges the requests of some keys, applies changes to them, and
// starts those that are due. Enqueuing only inserts, and so never meets that lock.
type exchange struct {
	queue   queue
	changes []*change
	// search, if set, adds the keys that have waited longest.
	search *search

	// The outcome.
	view
	began   time.Time
	started []*attempt
}

// A change is applied to a key once all its requests have been merged.
type change struct {
	key   string
	apply func(s *state, now int64)
	// ofDead has the row locked before it is read. The reaper does not take the kind's
	// lock, and could otherwise delete the payload before the change is saved.
	ofDead bool
	done   bool
}

// A search says what an exchange looks for, and may start.
type search struct {
	handler *handler
	// from is where to look. The exchange moves it on.
	from cursor
	// requests is how many requests to look at. capacity is how many tasks may start,
	// and suspects how many of those may be suspects.
	requests, capacity, suspects int
	// workers is how many of those can run at once.
	workers   int
	nextOwner func() owner
	// metCrashed means that a task which has crashed kept the exchange from claiming ahead.
	metCrashed bool
	// buried also looks for due requests by their time, behind those that are for later.
	buried bool
	// alone starts a task only if no other is due.
	alone bool
	// census is of the kind's running tasks. The exchange brings it up to date if the kind has a cluster limit.
	census census

	// more is set if the limits left requests or due tasks unseen.
	moreRequests, moreDue bool
	// full is set if the kind is paused, or its cluster limit is reached.
	full bool
	// twinRuns is set if a task of the kind's other queue is running.
	twinRuns bool
}

// A cursor skips the index entries of finished work, which a server keeps for as long
// as any old snapshot is open. Rows can commit behind it, so polls move it back.
type cursor struct{ request, due int64 }

// exchange runs x. After an error the outcome may be unknown, and the tasks in x.started
// may be recorded as running.
func (q *Queue) exchange(ctx context.Context, x *exchange) error {
	var asked search
	if x.search != nil {
		asked = *x.search
	}
	defer x.reportUnreadable(ctx)
	return q.atMostOnce(ctx, func(conn *store.Conn) error {
		x.view, x.began, x.started = view{Queue: q, db: conn, queue: x.queue}, time.Now(), nil
		if x.search != nil {
			*x.search = asked
		}
		return conn.Tx(ctx, min(q.ttl, maxIdle), func() error { return x.transact(ctx) })
	})
}

func (x *exchange) reportUnreadable(ctx context.Context) {
	for row, cause := range x.unreadable {
		subject := trouble.Subject("task", x.queue.kind+"/"+keyOfRow(row), x.namespace)
		x.troubles.Report(ctx, x.store, x.config.log(), subject, cause)
	}
}

func (x *exchange) transact(ctx context.Context) error {
	if lockQueue.In(x.store.Dialect()) {
		id := sha256.Sum256([]byte(x.queue.plain))
		if _, err := x.db.Exec(ctx, lockQueue, []byte(x.queue.plain), int64(binary.BigEndian.Uint64(id[:]))); err != nil {
			return err
		}
	}
	keys, err := x.find(ctx)
	if err != nil {
		return err
	}
	if err := x.lockDead(ctx); err != nil {
		return err
	}
	keys = append(keys, column[[]string](x.changes, func(c *change) string { return c.key })...)
	if x.search != nil {
		keys = append(keys, x.queue.settings())
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	if err := x.load(ctx, keys); err != nil {
		return err
	}
	delete(x.partial, x.queue.settings()) // which has no requests
	for _, c := range x.changes {
		c.done = !x.partial[c.key]
		if c.done {
			c.apply(x.states[c.key], x.now)
		}
	}
	if err := x.advanceLines(ctx, keys); err != nil {
		return err
	}
	if x.search != nil {
		if err := x.start(ctx, keys); err != nil {
			return err
		}
	}
	if err := x.save(ctx, keys); err != nil {
		return err
	}
	return x.fetchPayloads(ctx, x.started)
}

func (x *exchange) lockDead(ctx context.Context) error {
	var rows stmt.Bytes
	for _, c := range x.changes {
		if c.ofDead && lockStates.In(x.store.Dialect()) {
			rows = append(rows, c.key)
		}
	}
	for chunk := range slices.Chunk(rows, x.listSize()) {
		if err := x.db.Query(ctx, lockStates, func(store.Scan) error { return nil }, chunk); err != nil {
			return err
		}
	}
	return nil
}

// find reads the clock, and the keys of the oldest requests and due tasks.
func (x *exchange) find(ctx context.Context) (keys []string, err error) {
	s := cmp.Or(x.search, &search{})
	var requests, due int
	var source string
	var key []byte
	var position int64
	reached, tasks, overdue := s.from, s.capacity, 0
	if s.alone {
		tasks++
	}
	if s.buried {
		overdue = tasks
	}
	err = x.db.Query(ctx, candidates, func(scan store.Scan) error {
		err := scan(&source, &key, &position)
		switch source {
		case "clock":
			x.now = position
			return err
		case "twin":
			s.twinRuns = true
			return err
		case "request":
			requests, reached.request = requests+1, max(reached.request, position)
		case "waiting":
			due, reached.due = due+1, max(reached.due, position)
		}
		keys = append(keys, string(key))
		return err
	}, []byte(x.queue.stored), s.from.request, s.requests, s.from.due, tasks, s.suspects, overdue, []byte(x.queue.twin().stored), string(x.queue.announcing()))
	s.from, s.moreRequests, s.moreDue = reached, requests == s.requests, due == tasks
	return keys, err
}

// update applies changes to keys of one queue.
func (q *Queue) update(ctx context.Context, queue queue, changes ...*change) error {
	for len(changes) > 0 {
		if err := q.exchange(ctx, &exchange{queue: queue, changes: changes}); store.Is(err, store.LockTimeout) {
			continue // each try waits a second for the kind's lock
		} else if err != nil {
			return err
		}
		changes = slices.DeleteFunc(slices.Clone(changes), func(c *change) bool { return c.done })
	}
	return nil
}
