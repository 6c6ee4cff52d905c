package tasks

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"slices"
	"strings"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/store"
)

var (
	lockQueue    = statement("lock_queue", dialect.Sessions)
	lockState    = statement("lock_state", dialect.Sessions)
	candidates   = statement("candidates")
	countRunning = statement("count_running")
)

// maxIdle is how long a frozen instance can keep others from a kind.
const maxIdle = 5 * time.Second

// An exchange is the one way in which sqllock_tasks changes. It is a transaction that
// holds a kind's lock, merges the requests of some keys, applies changes to them, and
// starts those that are due. Enqueuing only inserts, and so never meets that lock.
type exchange struct {
	queue   string
	changes []*change
	// search, if set, adds the keys that have waited longest.
	search *search

	// The outcome.
	view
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
	nextOwner                    func() owner

	// more is set if the limits left requests or due tasks unseen.
	moreRequests, moreDue bool
	// full is set if the kind's cluster limit is reached.
	full bool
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
	return q.atMostOnce(ctx, func(conn *store.Conn) error {
		if x.view, x.started = (view{Queue: q, db: conn, queue: x.queue}), nil; x.search != nil {
			*x.search = asked
		}
		return conn.Tx(ctx, min(q.ttl, maxIdle), func() error { return x.transact(ctx) })
	})
}

func (x *exchange) transact(ctx context.Context) error {
	if lockQueue.In(x.store.Dialect()) {
		id := sha256.Sum256([]byte(x.queue))
		if _, err := x.db.Exec(ctx, lockQueue, []byte(x.queue), int64(binary.BigEndian.Uint64(id[:]))); err != nil {
			return err
		}
	}
	keys, err := x.find(ctx)
	if err != nil {
		return err
	}
	for _, c := range x.changes {
		keys = append(keys, c.key)
		if c.ofDead && lockState.In(x.store.Dialect()) {
			if err := x.db.Query(ctx, lockState, func(store.Scan) error { return nil }, []byte(c.key)); err != nil {
				return err
			}
		}
	}
	slices.Sort(keys)
	keys = slices.Compact(keys)
	if err := x.load(ctx, keys); err != nil {
		return err
	}
	ended := 0
	for _, c := range x.changes {
		if c.done = !x.partial[c.key]; c.done {
			c.apply(x.states[c.key], x.now)
		}
	}
	for _, s := range x.states {
		if s.wasRunning && s.phase() != running {
			ended++
		}
	}
	if x.search != nil {
		if err := x.start(ctx, keys, ended); err != nil {
			return err
		}
	}
	if err := x.save(ctx, keys); err != nil {
		return err
	}
	return x.fetchPayloads(ctx, x.started)
}

// find reads the clock, and the keys of the oldest requests and due tasks.
func (x *exchange) find(ctx context.Context) (keys []string, err error) {
	s := cmp.Or(x.search, &search{})
	var requests, due int
	var source string
	var key []byte
	var position int64
	reached := s.from
	err = x.db.Query(ctx, candidates, func(scan store.Scan) error {
		err := scan(&source, &key, &position)
		switch source {
		case "clock":
			x.now = position
			return err
		case "request":
			requests, reached.request = requests+1, max(reached.request, position)
		case "waiting":
			due, reached.due = due+1, max(reached.due, position)
		}
		keys = append(keys, string(key))
		return err
	}, []byte(x.queue), s.from.request, s.requests, s.from.due, s.capacity, s.suspects)
	s.from, s.moreRequests, s.moreDue = reached, requests == s.requests, due == s.capacity
	return keys, err
}

// start starts the due tasks among keys, those that have waited longest first.
func (x *exchange) start(ctx context.Context, keys []string, ended int) error {
	s, capacity := x.search, x.search.capacity
	var due []*state
	for _, key := range keys {
		if st := x.states[key]; st.due() <= x.now && !x.partial[key] {
			due = append(due, st)
		}
	}
	if limit := s.handler.limit; limit > 0 && len(due) > 0 && capacity > 0 {
		var busy int
		if err := x.db.Query(ctx, countRunning, store.Into(&busy), []byte(x.queue)); err != nil {
			return err
		}
		free := limit - (busy - ended)
		capacity, s.full = min(capacity, free), free <= min(capacity, len(due))
	}
	slices.SortStableFunc(due, func(a, b *state) int { return cmp.Or(cmp.Compare(a.due(), b.due()), cmp.Compare(a.source, b.source)) })
	suspects := s.suspects
	for _, st := range due {
		a := &attempt{handler: s.handler, queue: x.queue, key: st.key, suspect: st.phase() == suspect}
		if len(x.started) >= capacity || a.suspect && suspects == 0 {
			continue
		}
		if a.suspect {
			suspects--
		}
		a.owner = s.nextOwner()
		st.start(a.owner, s.handler.inTx != nil, x.now)
		a.task, a.origins = newTask(s.handler.kind, keyOf(x.queue, st.key), st.attempt), st.Serving.Origins
		x.started = append(x.started, a)
	}
	if len(x.partial) > 0 {
		s.from.request, s.moreRequests = 0, true
	}
	return nil
}

func newTask(kind, key string, attempt int) Task {
	if strings.HasPrefix(key, generated) {
		key = ""
	}
	return Task{Kind: kind, Key: key, Attempt: attempt}
}

// update applies changes to keys of one queue.
func (q *Queue) update(ctx context.Context, queue string, changes ...*change) error {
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
