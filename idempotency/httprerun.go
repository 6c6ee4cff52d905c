package idempotency

import (
	"context"
	"errors"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/sqllock/sqllock/internal/fencerow"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
)

// ContextKey is for adapters to frameworks whose own context hides the request's, as
// Gin's does. Such a context's value for this key is a func(ctx context.Context, key any)
// any, which looks key up in the request's context that ctx hides. Every sqllock call then
// finds the transaction and the leases through it.
const ContextKey = held.Behind

// OnDiscard has [Guard.TxMiddleware] call undo if the handler's present run, whose
// context is ctx, loses a race and its response is discarded. It is for adapters to
// frameworks that keep state beside the request, which the next run must find as it was.
func OnDiscard(ctx context.Context, undo func()) {
	pronounce(ctx, func(v *verdict) { v.undo = append(v.undo, undo) })
}

var errAnswered = errors.New("sqllock: the handler lost a race, and cannot be run again, as it has written past the ResponseWriter that the middleware gave it")

// discard forgets the handler's run, unless its response has reached the client.
func (x *exchange) discard() {
	x.rec.wait()
	if _, bypassed := x.rec.bypassed(); bypassed {
		return
	}
	x.rec.close()
	x.verdict.mu.Lock()
	undos := x.verdict.undo
	x.verdict.mu.Unlock()
	for _, undo := range slices.Backward(undos) {
		undo()
	}
	x.rec, x.verdict = nil, &verdict{}
}

// lostRace reports whether a retry may succeed where the last run did not.
func lostRace(err error) bool {
	return store.Is(err, store.Conflict) || errors.Is(err, fencerow.ErrStaleSnapshot) || errors.Is(err, lock.ErrBusy)
}

// A rewinder puts chi's routing state back for the next run. chi keeps that in the
// context and changes it on the way to a subrouter, so the same request would
// otherwise reach another handler. Its key is out of reach without importing chi.
type rewinder struct {
	context.Context
	once sync.Once
}

func (r *rewinder) Value(key any) any {
	value := r.Context.Value(key)
	if t := reflect.TypeOf(value); t != nil && t.Kind() == reflect.Pointer && isChiRoute(t.Elem()) {
		r.once.Do(func() {
			route, before := reflect.ValueOf(value).Elem(), reflect.New(t.Elem()).Elem()
			before.Set(route)
			OnDiscard(r.Context, func() { route.Set(before) })
		})
	}
	return value
}

func isChiRoute(t reflect.Type) bool {
	return t.Name() == "Context" && strings.HasPrefix(t.PkgPath(), "github.com/go-chi/chi")
}
