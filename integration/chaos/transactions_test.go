package chaos

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/txlock"
)

// These workloads use the keys of the lease workloads with these names.
const (
	txlockKey  = "read-write"
	handlerKey = "fair"
)

// lockInTransaction takes a txlock, by a call that the seed picks.
func (w *worker) lockInTransaction(ctx context.Context, e *event) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*ttl)
	defer cancel()
	defer func() { e.Acked = err == nil }()
	e.Keys, e.Write = []string{txlockKey}, true
	point := inTxlock
	update := func(ctx context.Context, tx *sql.Tx) error {
		e.From = now()
		if w.Strategy == "uniquekey" { // so no lease may overlap it
			defer func() { e.To = now() }()
		}
		return w.increment(ctx, tx, e, 0, point)
	}
	if w.Unguarded {
		return txlock.Do(ctx, w.db.Handle, txlockKey, update, txlock.WithNamespace("apart from the leases"))
	}

	var take func(context.Context, *sql.Tx) error
	switch choice := w.intN(3); {
	case e.Workload == "txlock-all":
		e.Keys, point = w.twoKeys(), nowhere
		take = func(ctx context.Context, tx *sql.Tx) error { return txlock.LockAll(ctx, w.db.Handle, tx, e.Keys) }
	case choice == 0:
		take = func(ctx context.Context, tx *sql.Tx) error { return txlock.Lock(ctx, w.db.Handle, tx, txlockKey) }
	case choice == 1 && w.Hasty:
		take = func(ctx context.Context, tx *sql.Tx) error { return txlock.TryLock(ctx, w.db.Handle, tx, txlockKey) }
	default:
		return txlock.Do(ctx, w.db.Handle, txlockKey, update)
	}
	return w.transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
		if err := w.sometimesRead(ctx, tx); err != nil {
			return err
		}
		if err := take(ctx, tx); err != nil {
			return err
		}
		return update(ctx, tx)
	})
}

// sometimesRead gives the transaction a snapshot from before its lock.
func (w *worker) sometimesRead(ctx context.Context, tx *sql.Tx) error {
	if !w.Hasty || w.intN(2) == 0 {
		return nil
	}
	var n int
	return tx.QueryRowContext(ctx, "SELECT count(*) FROM registers").Scan(&n)
}

// handle takes a lock inside DoTx or TxMiddleware, and never calls the guard.
func (w *worker) handle(ctx context.Context, e *event) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 10*ttl)
	defer cancel()
	defer func() { e.Acked = err == nil }()
	e.Keys, e.Write = []string{handlerKey}, true
	if w.intN(2) == 0 {
		_, err = w.requests.DoTx(ctx, idempotency.Request{Scope: e.Workload, Key: e.ID}, func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
			return nil, w.lockInHandler(ctx, tx, e)
		})
		return err
	}

	handler := http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
		tx, _ := idempotency.TxFrom(r.Context())
		if err = w.lockInHandler(r.Context(), tx, e); err != nil {
			response.WriteHeader(http.StatusInternalServerError)
		} else {
			response.WriteHeader(http.StatusCreated)
		}
	})
	status := post(ctx, w.requests.TxMiddleware, e.ID, handler)
	return cmp.Or(err, status)
}

// lockInHandler lingers between the end of Do and the commit, where a lock that
// has been released protects nothing.
func (w *worker) lockInHandler(ctx context.Context, tx *sql.Tx, e *event) error {
	if w.Unguarded {
		ctx = context.Background()
	}
	if err := w.sometimesRead(ctx, tx); err != nil {
		return err
	}
	err := w.locker.Do(ctx, handlerKey, func(ctx context.Context) error {
		e.From = now()
		w.reach(holding)
		return w.increment(ctx, tx, e, 0, guarded)
	})
	if err == nil {
		w.reach(inJob)
		w.pause(w.Hold)
	}
	return err
}

type middleware = func(func(*http.Request) string, ...idempotency.Option) func(http.Handler) http.Handler

// post sends one request through a middleware, and expects 201.
func post(ctx context.Context, wrap middleware, key string, handler http.Handler) error {
	r, response := httptest.NewRequestWithContext(ctx, http.MethodPost, "/", nil), httptest.NewRecorder()
	r.Header.Set("Idempotency-Key", key)
	wrap(func(*http.Request) string { return "user" })(handler).ServeHTTP(response, r)
	if response.Code != http.StatusCreated {
		return fmt.Errorf("status %d: %s", response.Code, response.Body)
	}
	return nil
}
