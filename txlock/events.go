package txlock

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/txn"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
)

// WithHook adds a function that is told of every txlock on a handle, as [lock.WithHook] is of
// leases. It is an option of the handle, since a txlock has no locker.
//
// Each run of a transaction that has the key gives Acquired, and when it ends Released, or Lost
// if a lost lease kept it from committing. The end of a transaction that you began cannot be seen,
// so there Acquired is marked as Untracked.
func WithHook(fn func(lock.Event)) sqldb.Option {
	return func(o *store.Options) {
		if fn == nil {
			return
		}
		o.OnTxlock.Add(func(e store.TxlockEvent) {
			fn(lock.Event{Kind: lock.EventKind(e.Kind), Namespace: e.Namespace, Keys: e.Keys, Duration: e.Duration, Err: e.Err, Untracked: e.Untracked})
		})
	}
}

// A watch tells the hooks of one call. It is nil if there are none.
type watch struct {
	store   *store.Store
	event   store.TxlockEvent
	asked   time.Time // or when its last run ended
	granted bool
}

func newWatch(s *store.Store, namespace string, keys []string) *watch {
	if s.Options().OnTxlock.Empty() {
		return nil
	}
	return &watch{store: s, event: store.TxlockEvent{Namespace: namespace, Keys: keys}, asked: time.Now()}
}

func (w *watch) emit(e store.TxlockEvent, kind lock.EventKind, since time.Time) {
	e.Kind, e.Duration = string(kind), time.Since(since)
	w.store.Options().OnTxlock.Emit(w.store.Logger(), e)
}

// acquired is called once tx, which may be nil, has the keys.
func (w *watch) acquired(ctx context.Context, tx *sql.Tx) {
	if w == nil {
		return
	}
	w.granted = true
	acquired, since, told := w.event, time.Now(), make(chan struct{})
	defer close(told)
	acquired.Untracked = !txn.AtEnd(ctx, tx, func(failure error) {
		<-told
		ended, kind := w.event, lock.Released
		if errors.Is(failure, lock.ErrLost) { // a lease of the transaction's
			ended.Err, kind = failure, lock.Lost
		}
		w.emit(ended, kind, since)
	})
	w.emit(acquired, lock.Acquired, w.asked)
}

// around has each run of fn reported.
func (w *watch) around(fn func(context.Context, *sql.Tx) error) func(context.Context, *sql.Tx) error {
	if w == nil {
		return fn
	}
	return func(ctx context.Context, tx *sql.Tx) error {
		w.acquired(ctx, tx)
		defer func() { w.asked = time.Now() }()
		return fn(ctx, tx)
	}
}

// returned is called with the call's error.
func (w *watch) returned(err error) {
	if w == nil {
		return
	}
	if failed := w.event; !w.granted {
		kind := lock.Failed
		failed.Err = err
		if errors.Is(err, lock.ErrBusy) {
			kind = lock.Busy
		}
		w.emit(failed, kind, w.asked)
	}
	w.store.Options().OnTxlock.Settle()
}
