package idempotency

import (
	"cmp"
	"context"
	"net/http"
)

// WithHTTPRecovery is [WithRecovery] for [Guard.Middleware]. fn is given the retry. If
// the effect happened, fn writes the response that the handler should have written,
// which is stored and replayed. Otherwise what it writes is discarded.
// [Guard.TxMiddleware] leaves no unknown outcomes, and never calls fn.
func WithHTTPRecovery(fn func(w http.ResponseWriter, r *http.Request, request Unsettled) (happened bool, err error)) Option {
	return func(c *config) error { c.recoverHTTP = fn; return needsFunction("WithHTTPRecovery", fn == nil) }
}

// recovery calls begin, as the application's function is not the database's to hurry.
func (x *exchange) recovery(begin func() bool) Recovery {
	return func(ctx context.Context, request Unsettled) ([]byte, bool, error) {
		if !begin() {
			return nil, false, cmp.Or(x.r.Context().Err(), errSilent)
		}
		rec := newRecorder(x.w, false)
		defer rec.close()
		var said verdict // not that of an enclosing middleware
		r, done := x.view(context.WithValue(ctx, verdictKey{}, &said))
		defer done()
		happened, err := x.config.recoverHTTP(rec, r, request)
		_, failure := said.read()
		err = cmp.Or(err, failure)
		if err != nil || !happened {
			return nil, false, err
		}
		if err := rec.incomplete(); err != nil {
			return nil, false, err
		}
		return rec.encode(), true, nil
	}
}
