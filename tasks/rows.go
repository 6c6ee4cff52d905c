package tasks

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

//go:embed *.sql
var files embed.FS

var (
	statement      = stmt.Load(files)
	readStates     = statement("read_states")
	readRequests   = statement("read_requests")
	readPayloads   = statement("read_payloads")
	saveStates     = statement("save_states")
	deleteStates   = statement("delete_states")
	deleteRequests = statement("delete_requests")
)

// maxMerged bounds the requests that one statement reads, however many a key has.
const maxMerged = 20_000

// listSize is the most elements in one statement's list.
func (q *Queue) listSize() int {
	switch d := q.store.Dialect(); {
	case d.Has(dialect.Arrays):
		return 4096
	case d.Has(dialect.SingleWriter):
		return 32 // the driver's time to bind grows with the square of the parameters
	}
	return 512
}

// A view is some keys of one queue, with their committed requests merged in.
type view struct {
	*Queue
	db    store.Querier
	queue queue
	now   int64

	states map[string]*state
	merged []int64 // the requests
	// partial holds the keys that may have more requests than were read.
	partial map[string]bool
	// served are the ordered requests that have left their line.
	served []int64
	// unreadable says, by key, what could not be read.
	unreadable map[string]error
}

// load reads keys, which are sorted and distinct. Requests come first, so that a reader
// without the kind's lock misses none that an exchange merges meanwhile.
func (v *view) load(ctx context.Context, keys []string) error {
	v.prepare(keys)
	for chunk := range slices.Chunk(keys, v.listSize()) {
		requests, err := v.requests(ctx, chunk)
		if err != nil {
			return err
		}
		if err := v.readStates(ctx, chunk); err != nil {
			return err
		}
		for _, r := range requests {
			r.of.apply(r.request, v.now)
			v.merged = append(v.merged, r.id)
		}
	}
	return nil
}

func (v *view) prepare(keys []string) {
	v.states, v.partial, v.unreadable = make(map[string]*state, len(keys)), map[string]bool{}, map[string]error{}
	all, anonymous := make([]state, len(keys)), v.queue.row(generated)
	for i, key := range keys {
		all[i] = state{key: key, ordered: v.queue.ordered, anonymous: strings.HasPrefix(key, anonymous)}
		v.states[key] = &all[i]
	}
}

// runningAmong returns those of some rows, of either queue, that are running.
func (v *view) runningAmong(ctx context.Context, rows []string) (found []string, err error) {
	others := view{Queue: v.Queue, db: v.db, queue: v.queue}
	others.prepare(rows)
	for chunk := range slices.Chunk(rows, v.listSize()) {
		if err := others.readStates(ctx, chunk); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(rows, func(row string) bool { return !others.states[row].wasRunning }), nil
}

func (v *view) readStates(ctx context.Context, keys []string) error {
	var key, p, holder, encoded sql.RawBytes
	var row state
	return v.db.Query(ctx, readStates, func(scan store.Scan) error {
		if err := scan(&key, &p, &row.since, &holder, &row.owner.claim, &row.attempt, &encoded, &row.size); err != nil {
			return err
		}
		s := v.states[string(key)]
		row.key, row.ordered, row.anonymous = s.key, s.ordered, s.anonymous
		row.owner.holder, row.stored = string(holder), true
		row.dead, row.wasRunning = phase(p) == dead, phase(p) == running
		*s = row
		if err := decode(encoded, &s.memo); err != nil {
			v.unreadable[s.key] = err
			s.memo, s.changed = memo{Error: err.Error(), Transactional: s.wasRunning}, true
			if !s.wasRunning && phase(p) != resting { // it keeps its payload, for Retry
				s.dead, s.since = true, v.now
			}
		}
		return nil
	}, stmt.Bytes(keys))
}

// A keyedRequest is a request, and the state that it belongs to.
type keyedRequest struct {
	request
	of *state
}

// requests leaves out those that it cannot read, so they stay in the table.
func (v *view) requests(ctx context.Context, keys []string) (found []keyedRequest, err error) {
	var read int
	var last *state
	found = make([]keyedRequest, 0, len(keys))
	err = v.db.Query(ctx, readRequests, scanRequests(func(key []byte, r request, damage error) {
		read, last = read+1, v.states[string(key)]
		if damage != nil {
			v.unreadable[last.key] = damage
		} else {
			found = append(found, keyedRequest{r, last})
		}
	}), stmt.Bytes(keys), maxMerged)
	if read == maxMerged {
		for _, later := range keys[slices.Index(keys, last.key):] {
			v.partial[later] = true
		}
	}
	return found, err
}

func scanRequests(each func(key []byte, r request, damage error)) func(store.Scan) error {
	var r request
	var key, encoded sql.RawBytes
	return func(scan store.Scan) error {
		r.terms = terms{}
		if err := scan(&key, &r.id, (*string)(&r.action), &r.time, &r.start, &encoded, &r.size); err != nil {
			return err
		}
		damage := decode(encoded, &r.terms)
		if !slices.Contains([]action{enqueue, cancel, complete, line, ring}, r.action) {
			damage = fmt.Errorf("sqllock: this release does not know the action %.20q", r.action)
		}
		each(key, r, damage)
		return nil
	}
}

func decode[T memo | terms](encoded []byte, into *T) error {
	if string(encoded) == "{}" { // as most are
		return nil
	}
	if err := json.Unmarshal(encoded, into); err != nil {
		return fmt.Errorf("sqllock: a task's row is damaged: %w", err)
	}
	return nil
}

// save writes what has changed, and deletes the requests that have been merged. The
// payloads move from table to table inside the server.
func (v *view) save(ctx context.Context, keys []string) error {
	var kept []*state
	var gone []string
	keepDead := v.config.keepDead.Microseconds()
	for _, key := range keys {
		switch s := v.states[key]; {
		case !s.changed:
		case s.expiry(keepDead) > v.now:
			if s.phase() == resting || s.size == 0 {
				s.size, s.source = 0, 0
			}
			kept = append(kept, s)
		case s.stored:
			gone = append(gone, key)
		}
	}
	for rows := range slices.Chunk(kept, v.listSize()) {
		_, err := v.db.Exec(ctx, saveStates, []byte(v.queue.stored),
			column[stmt.Bytes](rows, func(s *state) string { return s.key }),
			column[stmt.Texts](rows, func(s *state) string { return string(s.phase()) }),
			column[stmt.Ints](rows, (*state).time),
			column[stmt.Ints](rows, func(s *state) int64 { return s.expiry(keepDead) }),
			column[stmt.Bytes](rows, func(s *state) string { return s.owner.holder }),
			column[stmt.Ints](rows, func(s *state) int64 { return s.owner.claim }),
			column[stmt.Ints](rows, func(s *state) int64 { return int64(s.attempt) }),
			column[stmt.Bytes](rows, func(s *state) string { return s.encode() }),
			column[stmt.Ints](rows, func(s *state) int64 { return s.size }),
			column[stmt.Ints](rows, func(s *state) int64 { return s.source }), []byte(v.queue.source()))
		if err != nil {
			return err
		}
	}
	for chunk := range slices.Chunk(gone, v.listSize()) {
		if _, err := v.db.Exec(ctx, deleteStates, stmt.Bytes(chunk)); err != nil {
			return err
		}
	}
	if err := v.deleteRequests(ctx, v.queue.source(), v.served); err != nil {
		return err
	}
	return v.deleteRequests(ctx, v.queue.stored, v.merged)
}

func (v *view) deleteRequests(ctx context.Context, from string, all []int64) error {
	for ids := range slices.Chunk(all, v.listSize()) {
		if _, err := v.db.Exec(ctx, deleteRequests, []byte(from), stmt.Ints(ids)); err != nil {
			return err
		}
	}
	return nil
}

// time is the due_time column.
func (s *state) time() int64 {
	if due := s.due(); due != never {
		return due
	}
	return s.since
}

func (m *memo) encode() string {
	switch *m { // as most are
	case memo{}:
		return "{}"
	case memo{Ended: Done}:
		return `{"ended":"done"}`
	}
	text, _ := json.Marshal(m) // numbers and a string cannot fail
	return string(text)
}

// fetchPayloads gives each attempt its payload, after save.
func (v *view) fetchPayloads(ctx context.Context, attempts []*attempt) (err error) {
	wanted := map[string]*attempt{}
	var keys []string
	for _, a := range attempts {
		if v.states[a.key].size > 0 {
			wanted[a.key], keys = a, append(keys, a.key)
		}
	}
	for chunk := range slices.Chunk(keys, v.listSize()) {
		err = cmp.Or(err, v.db.Query(ctx, readPayloads, func(scan store.Scan) error {
			var key, payload []byte
			if err := scan(&key, &payload); err != nil {
				return err
			}
			wanted[string(key)].task.Payload = payload
			return nil
		}, stmt.Bytes(chunk)))
	}
	return err
}
