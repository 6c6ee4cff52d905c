package txn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/conns"
	"github.com/sqllock/sqllock/internal/fencerow"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

const (
	// firstKeyWait is how long a run waits in place for its first key. One that has a
	// key may be closing a circle, and waits for laterKeyWait.
	firstKeyWait = time.Second
	laterKeyWait = firstKeyWait / 10
)

// The causes of a loss, as sqldb.Rerun gives them.
const (
	busyKey       = "busy_key"
	deadlock      = "deadlock"
	staleSnapshot = "stale_snapshot"
)

// A loss is the race that a run has lost.
type loss struct {
	cause string
	key   string // if it is known
	err   error
	// until is the deadline of the call that gave up on the key, if it has one of its own.
	until time.Time
	// timedOut means that the run used up its allowance before it called the function. It
	// was then waiting for the key's row, for a place in the pool's count, or else for a lease.
	timedOut, row, place bool
	// leased is the handle of a txlock that has met a lease.
	leased *store.Store
}

func keyOf(err error) string {
	row, _ := errors.AsType[fencerow.RowError](err)
	return row.Key
}

// conflictIn returns nil unless err says that the transaction has lost a race in the database.
func (t *Tx) conflictIn(err error) *loss {
	switch explained := t.Store().Explain(t.ctx, err); {
	case errors.Is(err, fencerow.ErrStaleSnapshot), store.Is(explained, store.Stale):
		return &loss{cause: staleSnapshot, key: keyOf(err), err: err}
	case store.Is(explained, store.Conflict):
		return &loss{cause: deadlock, key: keyOf(err), err: err}
	}
	return nil
}

func (t *Tx) noteConflict(err error) {
	if lost := t.conflictIn(err); lost != nil {
		t.lose(*lost)
	}
}

// lose rolls the run back at once, whatever its function makes of the error. InnoDB
// has already rolled back a deadlock's victim, and would commit its later statements.
// It reports false if the run is over, or if it may not give up on a key.
func (t *Tx) lose(lost loss) bool {
	t.mu.Lock()
	if t.state != open || lost.cause == busyKey && t.pinned && lost.leased == nil {
		t.mu.Unlock()
		return false
	}
	t.lost = &lost
	t.markRolledBack(lost.err)
	tx := t.sql
	t.mu.Unlock()
	if tx != nil {
		_ = tx.Rollback()
	}
	return true
}

// patience returns how long the run waits for keys now. One that has run for long has
// more to lose by starting again.
//
// It does not wait for a key that another call takes before it begins. That one comes
// to the function's own rows with the key, and this one to the key with those rows, so
// each such wait could last to its limit, and make one more call of the first sort.
func (t *Tx) patience(keys []held.Key) (limit time.Duration, pinned bool) {
	ttl := cmp.Or(keys[0].TTL, held.DefaultTTL)
	overtaken := slices.ContainsFunc(keys, func(k held.Key) bool {
		return t.Store().Queues().Wanted.Has(k.Name) || slices.Contains(t.overdue, k.Name)
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	invested := min(time.Since(t.began), ttl)
	switch {
	case t.pinned:
		return ttl, true
	case overtaken:
		return 0, false
	case t.hasKey:
		return max(laterKeyWait, invested), false
	}
	return max(firstKeyWait, invested), false
}

// A wait tries for a key until its limit, and returns driver.ErrBusy after it. brief
// means that the run will start again rather than go on waiting.
type wait func(limit time.Duration, brief bool) (key string, err error)

// await waits in place for as long as the run may. It returns errCommitted if the
// caller is background work that has outlived the transaction.
func (t *Tx) await(ctx context.Context, keys []held.Key, try wait) error {
	for {
		if err := t.requireOpen(ctx); err != nil {
			return err
		}
		limit, pinned := t.patience(keys)
		key, err := try(limit, !pinned)
		if err != nil && ctx.Err() != nil && t.rolledBack.Err() == nil {
			t.Avoid(key) // the function may go on without it
		}
		if !errors.Is(err, driver.ErrBusy) || errors.Is(err, fencerow.ErrLeased) && t.rolledBack.Err() != nil {
			return err
		}
		if slices.Contains(t.overdue, key) {
			return context.DeadlineExceeded
		}
		if pinned {
			if err := t.requireOpen(ctx); err != nil {
				return err
			}
			return fmt.Errorf("%w, and the transaction cannot start again to wait for it, as it is inside another or has had an effect that stays", err)
		}
		gaveUp := fmt.Errorf("%w, or was slow in coming, so the transaction was rolled back to wait for it", err)
		if t.lose(loss{cause: busyKey, key: key, err: gaveUp, until: t.ownDeadline(ctx)}) {
			return gaveUp
		}
	}
}

// ownDeadline returns that of ctx if it is earlier than the transaction's, or else zero.
func (t *Tx) ownDeadline(ctx context.Context) time.Time {
	own, _ := ctx.Deadline()
	if whole, ok := t.ctx.Deadline(); ok && !own.Before(whole) {
		return time.Time{}
	}
	return own
}

var errCommitted = errors.New("sqllock: the transaction has committed")

func (t *Tx) requireOpen(ctx context.Context) error {
	joinable, err := t.Joinable(ctx)
	if err == nil && !joinable {
		return errCommitted
	}
	return err
}

// Await implements held.Transaction.
func (t *Tx) Await(ctx context.Context, key string, ttl time.Duration, take func(context.Context, time.Duration) error) error {
	keys := []held.Key{{Name: key, TTL: ttl}}
	if err := t.series.outer.refuseEnclosed(t.Store(), keys); err != nil {
		return err
	}
	err := t.await(ctx, keys, func(limit time.Duration, brief bool) (string, error) {
		if brief {
			return key, takeBriefly(ctx, limit, take)
		}
		return key, take(ctx, limit)
	})
	switch {
	case errors.Is(err, errCommitted):
		return take(ctx, held.Forever)
	case errors.Is(err, driver.ErrLost): // with forupdate the database sees a deadlock, and ends one side's locks
		t.lose(loss{cause: deadlock, key: key, err: err})
	case err == nil:
		t.noteKey()
	}
	return err
}

// takeBriefly also ends a wait for a connection or a pooler, which the run itself may
// be in the way of. That gets a second, or a slow commit would cost a free key a run. The
// margin lets a wait in the server end first, and keep its connection.
func takeBriefly(ctx context.Context, limit time.Duration, take func(context.Context, time.Duration) error) error {
	brief, giveUp := context.WithTimeout(ctx, max(limit, firstKeyWait)+laterKeyWait)
	defer giveUp()
	err := take(brief, limit)
	if err != nil && ctx.Err() == nil && (brief.Err() != nil || lacksRoom(err)) {
		return driver.ErrBusy
	}
	return err
}

// lacksRoom reports whether a lease was refused a connection that others' locks occupy.
func lacksRoom(err error) bool {
	return errors.Is(err, driver.ErrFull) || errors.Is(err, conns.ErrPinCircle)
}
