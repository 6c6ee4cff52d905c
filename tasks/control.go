package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/txn"
	"github.com/sqllock/sqllock/sqldb"
)

// ErrNotDead means that Retry or Discard was given a key that has no dead task.
var ErrNotDead = errors.New("sqllock: no dead task has this key")

// Cancel drops the requests for a key that have not started to run, and any retry. A
// running attempt goes on, and later requests count as usual. Like Enqueue, it waits for
// nobody, and joins a transaction of ours that ctx is inside.
func (q *Queue) Cancel(ctx context.Context, kind, key string) error {
	rows, err := q.cancellation(kind, key)
	if err != nil {
		return err
	}
	return q.submit(ctx, rows)
}

// CancelIn is Cancel as a part of the caller's transaction.
func (q *Queue) CancelIn(ctx context.Context, tx sqldb.Tx, kind, key string) error {
	rows, err := q.cancellation(kind, key)
	if err != nil {
		return err
	}
	return q.submitIn(ctx, tx, rows)
}

func (q *Queue) cancellation(kind, key string) (rows []insertion, err error) {
	plain, err := q.checkedQueue(kind, key)
	for _, to := range plain.andTwin() {
		rows = append(rows, insertion{kind: kind, queue: to.stored, key: to.row(key), action: cancel, terms: terms{}.encode()})
	}
	return rows, err
}

// Retry has a dead task run again, with its payload and all its retries.
func (q *Queue) Retry(ctx context.Context, kind, key string) error {
	return q.changeOne(ctx, kind, key, nil, (*state).revive)
}

// Discard deletes a dead task. If it is [Ordered], the next of its key runs.
func (q *Queue) Discard(ctx context.Context, kind, key string) error {
	return q.changeOne(ctx, kind, key, nil, (*state).discard)
}

// RetryIf is Retry for a task as List or Get has shown it. If the key has run since, it
// returns [ErrNotDead], although its task may have died again.
func (q *Queue) RetryIf(ctx context.Context, seen Info) error {
	return q.changeOne(ctx, seen.Kind, seen.Key, &seen.Time, (*state).revive)
}

// DiscardIf is to Discard what RetryIf is to Retry.
func (q *Queue) DiscardIf(ctx context.Context, seen Info) error {
	return q.changeOne(ctx, seen.Kind, seen.Key, &seen.Time, (*state).discard)
}

// changeOne changes a dead task, and with died only one that died then.
func (q *Queue) changeOne(ctx context.Context, kind, key string, died *time.Time, apply func(*state, int64)) error {
	plain, err := q.checkedQueue(kind, key)
	if err == nil {
		err = txn.Aside(ctx, q.store)
	}
	if err != nil {
		return err
	}
	asSeen := func(s *state) bool { return died == nil || died.UnixMicro() == s.since }
	for _, in := range plain.andTwin() {
		if n, err := q.changeDead(ctx, in, []string{in.row(key)}, asSeen, apply); err != nil || n > 0 {
			return err
		}
	}
	if died != nil {
		return fmt.Errorf("%w and that time of death: %.100q of kind %q", ErrNotDead, key, kind)
	}
	return fmt.Errorf("%w: %.100q of kind %q", ErrNotDead, key, kind)
}

// RetryAll is Retry for every task of a kind that is dead when it is called. It works in
// batches, and returns how many it has retried, also with an error.
func (q *Queue) RetryAll(ctx context.Context, kind string, bounds ...Bound) (int, error) {
	return q.changeAll(ctx, kind, bounds, (*state).revive)
}

// DiscardAll is to Discard what RetryAll is to Retry.
func (q *Queue) DiscardAll(ctx context.Context, kind string, bounds ...Bound) (int, error) {
	return q.changeAll(ctx, kind, bounds, (*state).discard)
}

// A Bound limits an action to what was seen.
type Bound struct{ asOf time.Time }

// AsOf leaves alone the tasks that died after t, and a pause that began after it, by the database's clock.
func AsOf(t time.Time) Bound { return Bound{t} }

func (q *Queue) changeAll(ctx context.Context, kind string, bounds []Bound, apply func(*state, int64)) (total int, err error) {
	if err := cmp.Or(checkKind(kind), txn.Aside(ctx, q.store)); err != nil {
		return 0, err
	}
	var now time.Time
	if err := q.store.Run(ctx, func(conn *store.Conn) (err error) { now, err = store.Now(ctx, conn); return err }); err != nil {
		return 0, err
	}
	until := now.UnixMicro()
	for _, b := range bounds {
		until = min(until, b.asOf.UnixMicro())
	}
	inTime := func(s *state) bool { return s.since <= until }
	for _, in := range q.queueOf(kind).andTwin() {
		for {
			var rows []string
			err := q.store.Run(ctx, func(conn *store.Conn) error {
				rows = nil
				return conn.Query(ctx, listTasks, store.Collect(&rows), []byte(in.stored), string(dead), int64(0), until, maxSearch, 0)
			})
			if err != nil {
				return total, err
			}
			if len(rows) == 0 {
				break
			}
			n, err := q.changeDead(ctx, in, rows, inTime, apply)
			total += n
			if err != nil {
				return total, err
			}
		}
	}
	return total, nil
}

// changeDead returns how many of the rows were dead, and matched.
func (q *Queue) changeDead(ctx context.Context, in queue, rows []string, matches func(*state) bool, apply func(*state, int64)) (int, error) {
	defer q.announce([]insertion{{kind: in.kind}})
	changed := map[string]bool{} // an exchange may be repeated
	err := q.update(ctx, in, column[[]*change](rows, func(row string) *change {
		return &change{key: row, ofDead: true, apply: func(s *state, now int64) {
			delete(changed, row)
			if s.dead && matches(s) {
				changed[row] = true
				apply(s, now)
			}
		}}
	})...)
	if err != nil {
		return 0, err
	}
	return len(changed), nil
}

// Pause keeps every instance from starting tasks of a kind, until Resume. Those that are
// running go on, and so, for up to half a second, may quick HandleTx tasks that an instance
// has claimed. Requests are taken as usual. It needs neither a handler nor Run.
func (q *Queue) Pause(ctx context.Context, kind string) error {
	return q.changeSettings(ctx, kind, func(s *state, now int64) {
		if !s.Paused {
			s.Paused, s.PausedAt, s.changed = true, now, true
		}
	})
}

// ErrPausedAgain is the refusal of Resume, when the pause is later than its [Bound].
var ErrPausedAgain = errors.New("sqllock: the kind has been paused again since it was listed")

// Resume undoes Pause. Other instances notice within about a second.
func (q *Queue) Resume(ctx context.Context, kind string, bounds ...Bound) error {
	var refusal error
	err := q.changeSettings(ctx, kind, func(s *state, _ int64) {
		refusal = nil
		if slices.ContainsFunc(bounds, func(b Bound) bool { return s.PausedAt > b.asOf.UnixMicro() }) {
			refusal = ErrPausedAgain
			return
		}
		s.Paused, s.PausedAt, s.changed = false, 0, true
	})
	return cmp.Or(err, refusal)
}

func (q *Queue) changeSettings(ctx context.Context, kind string, apply func(*state, int64)) error {
	if err := cmp.Or(checkKind(kind), txn.Aside(ctx, q.store)); err != nil {
		return err
	}
	defer q.announce([]insertion{{kind: kind}})
	plain := q.queueOf(kind)
	return q.update(ctx, plain, &change{key: plain.settings(), apply: apply})
}
