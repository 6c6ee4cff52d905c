package idempotency

import (
	"cmp"
	"context"
	"sync"

	"github.com/sqllock/sqllock/internal/held"
)

type verdictKey struct{}

// A verdict is what a handler says about its request, beside the response.
type verdict struct {
	mu       sync.Mutex
	failure  error
	harmless bool
	undo     []func()
}

func (v *verdict) read() (harmless bool, failure error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.harmless, v.failure
}

func pronounce(ctx context.Context, fn func(*verdict)) {
	if v, ok := held.Value[*verdict](ctx, verdictKey{}); ok {
		v.mu.Lock()
		defer v.mu.Unlock()
		fn(v)
	}
}

// NothingHappened is [Retryable] for a handler under [Guard.Middleware], which
// calls it with the request's context. The handler's response is sent but not
// stored, and the key is freed for a retry. It does not count if the handler
// panics or answers with a status under 400, nor for an enclosing middleware.
func NothingHappened(ctx context.Context) {
	pronounce(ctx, func(v *verdict) { v.harmless = true })
}

// Fail tells the middleware around a handler that the handler has failed with err,
// whatever it has written. That response is discarded, and the client gets a
// [Problem]. [Guard.TxMiddleware] rolls back. Under [Guard.Middleware] the outcome
// is unknown, unless [NothingHappened] was called.
//
// If err is a deadlock or a serialization failure, TxMiddleware runs the handler again.
// It cannot otherwise see one that a statement of the handler's own has met. Fail does
// nothing if err is nil, or if ctx is not that of a guarded request.
func Fail(ctx context.Context, err error) {
	pronounce(ctx, func(v *verdict) {
		v.failure = cmp.Or(v.failure, err)
	})
}
