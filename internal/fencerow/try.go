package fencerow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

var (
	try       = statement("try", dialect.Functions)
	ownLimit  = statement("own_wait_limit", dialect.Functions)
	limitWait = statement("limit_wait", dialect.Functions)
	readLimit = statement("read_wait_limit", dialect.SessionLimits)
	setLimit  = statement("set_wait_limit", dialect.SessionLimits)
)

var errTryRollsBack = fmt.Errorf("%w: with innodb_rollback_on_timeout, a failed try would roll the whole transaction back; "+
	"wait for the lock, or turn that setting off", driver.ErrUnsupported)

// These say that the row is to be waited for, and not tried again.
var (
	errOwnLimit = errors.New("sqllock: the session has a limit of its own on a wait")
	errUnseen   = errors.New("sqllock: the server would find no deadlock among tries")
)

// tryUntilDeadline goes on past the deadline only behind a former holder, whose
// session it ends after one TTL. Otherwise a frozen one would keep every try busy.
func (t Tx) tryUntilDeadline(ctx context.Context, k row, unchanged bool) error {
	start := time.Now()
	backoff := pause.Backoff{Max: pause.PollInterval / 2}
	for try := 0; ; try++ {
		err := t.tryRow(ctx, k, unchanged)
		if !errors.Is(err, driver.ErrBusy) || errors.Is(err, ErrLeased) {
			return err
		}
		if try == 0 && t.Patient && t.hasOwnLimit(ctx) {
			return errOwnLimit
		}
		if t.InPlace && limitWait.In(t.Store.Dialect()) && time.Until(t.Deadline) > 0 {
			return errUnseen
		}
		if late := !time.Now().Before(t.Deadline); late && (!k.Leased() || k.Verify() != nil || !behindFormerHolder(ctx, t.Store, k)) {
			return err
		}
		if k.Leased() && time.Since(start) > k.TTL {
			if err := evict(ctx, t.Store, k, others); err != nil {
				return err
			}
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

// waitUntilDeadline allows a guard one more TTL, in which to end a former holder's session.
func (t Tx) waitUntilDeadline(ctx context.Context, k row) error {
	_, err := t.Exec(ctx, limitWait, max(time.Until(t.Deadline)+k.TTL, time.Millisecond).Milliseconds())
	if err == nil {
		err = t.wait(ctx, k, false)
	}
	if err == nil || errors.Is(err, ErrLeased) {
		_, failure := t.Exec(ctx, limitWait, int64(0))
		err = cmp.Or(failure, err)
	}
	if store.Is(err, store.LockTimeout) {
		return driver.ErrBusy
	}
	return err
}

// hasOwnLimit reports whether the caller has set lock_timeout, and so asked for ErrBusy.
func (t Tx) hasOwnLimit(ctx context.Context) (limited bool) {
	if ownLimit.In(t.Store.Dialect()) {
		_ = t.Query(ctx, ownLimit, store.Into(&limited)) // the next try meets the same failure
	}
	return limited
}

func (t Tx) tryRow(ctx context.Context, k row, unchanged bool) error {
	switch d := t.Store.Dialect(); {
	case d.Has(dialect.Functions) && k.seizes:
		return t.takeInFunction(ctx, k.Name, true)
	case d.Has(dialect.Functions):
		return t.tryInFunction(ctx, k)
	case d.Has(dialect.SessionLimits):
		return t.tryWithShortLimit(ctx, k, unchanged)
	}
	// SQLite waits for as long as the connection's busy_timeout.
	if err := t.lockRow(ctx, k, unchanged); !t.mayRepeat(ctx, err) {
		return err
	}
	return driver.ErrBusy
}

func (t Tx) tryInFunction(ctx context.Context, k row) error {
	if k.Shared {
		t.createRow(ctx, []byte(k.Name))
	}
	keyTag, ownerTag := k.tags()
	// A query's open rows would fail a statement that another goroutine runs in the transaction.
	locked, err := t.Exec(ctx, try, []byte(k.Name), k.Shared, keyTag, ownerTag)
	if err == nil && locked.Rows == 0 {
		return driver.ErrBusy
	}
	return err
}

// tryWithShortLimit changes the session's limit, as NOWAIT would lock the gap
// around a missing row, and so block other keys.
func (t Tx) tryWithShortLimit(ctx context.Context, k row, unchanged bool) error {
	var own int64
	var undoesAll bool
	socket := store.NewSocketFinder(t.Querier)
	if err := socket.Query(ctx, readLimit, store.Into(&own, &undoesAll, socket)); err != nil {
		return err
	}
	if undoesAll {
		return errTryRollsBack
	}
	_, err := t.Exec(ctx, setLimit, int64(1))
	if err == nil {
		err = t.lockRow(ctx, k, unchanged)
	}
	if _, failure := t.Exec(context.WithoutCancel(ctx), setLimit, own); failure != nil {
		// The transaction is being rolled back, and the pool must not get our limit.
		socket.Close()
		return cmp.Or(ctx.Err(), failure)
	}
	if store.Is(err, store.LockTimeout) {
		return driver.ErrBusy
	}
	return err
}
