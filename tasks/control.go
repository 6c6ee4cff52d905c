package tasks

import (
	"context"
	"errors"
	"fmt"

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

func (q *Queue) cancellation(kind, key string) ([]insertion, error) {
	queue, row, err := q.spell(kind, key)
	return []insertion{{queue: queue, key: row, action: cancel, terms: terms{}.encode()}}, err
}

// Retry has a dead task run again, with its payload and all its retries.
func (q *Queue) Retry(ctx context.Context, kind, key string) error {
	defer q.nudge()
	return q.changeDead(ctx, kind, key, (*state).revive)
}

// Discard deletes a dead task.
func (q *Queue) Discard(ctx context.Context, kind, key string) error {
	return q.changeDead(ctx, kind, key, func(s *state, _ int64) { s.afresh() })
}

func (q *Queue) changeDead(ctx context.Context, kind, key string, apply func(*state, int64)) error {
	queue, row, err := q.spell(kind, key)
	if err == nil {
		err = txn.Aside(ctx, q.store)
	}
	if err != nil {
		return err
	}
	var found bool
	err = q.update(ctx, queue, &change{key: row, ofDead: true, apply: func(s *state, now int64) {
		if found = s.dead; found {
			apply(s, now)
		}
	}})
	if err == nil && !found {
		return fmt.Errorf("%w: %.100q of kind %q", ErrNotDead, key, kind)
	}
	return err
}
