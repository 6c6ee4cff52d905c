package idempotency

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/txn"
	"github.com/sqllock/sqllock/lock"
)

// Middleware guards a handler with the Idempotency-Key header, as
// [Guard.Do] would. Every response is stored, whatever its status, so a client that
// disconnects does not cancel the handler: its retry is owed the real response.
// The handler must write a status or a body: one that returns without either has
// failed, and its outcome is unknown. See also [NothingHappened].
//
// scope returns who is asking, such as the authenticated user's id, so that one
// caller is never given another's response. A request with an empty scope is
// refused. Middleware panics if scope is nil or an option is invalid.
func (g *Guard) Middleware(scope func(*http.Request) string, opts ...Option) func(http.Handler) http.Handler {
	return g.middleware(scope, opts, false)
}

// TxMiddleware is Middleware as [Guard.DoTx] would do it. The handler writes
// through [TxFrom], and its response is sent only after the commit. A status of
// 400 or above rolls back and frees the key, and so does writing nothing.
//
// The handler may be run more than once, as DoTx's function may. Each run is given the
// request as it first was, and the client sees only the last run's response.
func (g *Guard) TxMiddleware(scope func(*http.Request) string, opts ...Option) func(http.Handler) http.Handler {
	return g.middleware(scope, opts, true)
}

func (g *Guard) middleware(scope func(*http.Request) string, opts []Option, inTx bool) func(http.Handler) http.Handler {
	if scope == nil {
		panic("sqllock: an idempotency middleware needs a scope function")
	}
	applied, err := g.defaults.with(opts)
	if err != nil {
		panic(err)
	}
	return func(next http.Handler) http.Handler {
		return &handler{guard: g, scope: scope, config: applied, inTx: inTx, next: next}
	}
}

type handler struct {
	guard  *Guard
	scope  func(*http.Request) string
	config config
	inTx   bool
	next   http.Handler
}

var safeMethods = []string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace}

var errRefused = errors.New("sqllock: the handler answered with an error status")

// An exchange is one request on its way through a middleware.
type exchange struct {
	*handler
	w         http.ResponseWriter
	r         *http.Request
	body      *spool    // nil until it has been read in full
	rec       *recorder // nil until the handler is called
	verdict   *verdict  // of the handler's latest run
	keyless   bool
	replaying turn // held while a large stored response is in memory
	// defaultFingerprint is set under WithFingerprint, for a key that was stored without it.
	defaultFingerprint []byte
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	unguarded := h.config.keyless && !h.inTx
	if slices.Contains(safeMethods, r.Method) || unguarded && h.config.keyOf == nil && len(r.Header.Values(keyHeader)) == 0 {
		h.next.ServeHTTP(w, r)
		return
	}
	x := &exchange{handler: h, w: w, r: r, verdict: &verdict{}}
	defer x.close()
	req, refusal := x.identify()
	x.keyless = req.Key == ""
	switch {
	case refusal != nil:
		x.refuse(refusal)
	case x.keyless && unguarded:
		r, done := x.view(r.Context())
		defer done()
		h.next.ServeHTTP(w, r)
	default:
		result, err := x.run(req)
		x.answer(req, result, err)
	}
}

func (x *exchange) close() {
	x.replaying.leave()
	if x.body != nil {
		x.body.close()
	}
	if x.rec != nil {
		panicking := !x.rec.detached
		x.rec.close()
		if panicking {
			x.retract() // outer middleware may recover, and finish the response
		}
	}
}

func (x *exchange) run(req Request) (Result, error) {
	ctx, begin, end := x.context(x.r.Context())
	defer end()
	begin = sync.OnceValue(begin)
	var storing turn
	defer storing.leave()
	serve := func(ctx context.Context) ([]byte, error) {
		if !begin() {
			return nil, Retryable(cmp.Or(x.r.Context().Err(), errSilent))
		}
		if err := x.serve(ctx); err != nil || x.keyless {
			return nil, err
		}
		// A transaction must not wait for those who may need its connection.
		if size := x.rec.body.size; size > largeBody && size <= maxStored && !txn.Inside(ctx, x.guard.store) {
			waiting, stop := context.WithTimeout(ctx, storingPatience)
			defer stop()
			_ = storing.take(waiting, storingTurns) // storing the response matters more than memory
		}
		return x.rec.encode(), nil
	}
	if x.keyless { // the handler still expects its transaction
		run := txn.Call{Store: x.guard.store, Kind: txn.Request, Isolation: x.config.isolation, Discard: x.discard}
		run.Func = func(ctx context.Context, _ *sql.Tx) error {
			_, err := serve(ctx)
			return err
		}
		return Result{}, run.Run(ctx)
	}
	config, from := x.config, caller{otherPayload: x.defaultFingerprint, discarding: x.discard}
	if !txn.Inside(ctx, x.guard.store) {
		from.admitLarge = func() error { return x.awaitReplay(begin) }
	}
	if config.recoverHTTP != nil {
		config.recovery = x.recovery(begin)
	}
	try := underLease(serve)
	if x.inTx {
		try = inTransaction(func(ctx context.Context, _ *sql.Tx) ([]byte, error) { return serve(ctx) })
	}
	return x.guard.run(ctx, req, config, from, try)
}

// serve calls the handler, and returns nil if its response is to be stored.
func (x *exchange) serve(ctx context.Context) error {
	if x.rec != nil { // discard has kept it
		return errAnswered
	}
	x.rec = newRecorder(x.w, !x.inTx)
	ctx = context.WithValue(ctx, verdictKey{}, x.verdict)
	if x.inTx {
		ctx = &rewinder{Context: ctx}
	}
	r, done := x.view(ctx)
	defer done()
	x.next.ServeHTTP(x.rec, r)

	harmless, failure := x.verdict.read()
	if failure != nil { // a mark of Retryable in it was meant for another call
		failure = retryable{error: failure, spent: true}
	} else if x.rec.status == 0 {
		failure = context.Cause(ctx) // it gave up
	}
	err := cmp.Or(failure, x.rec.incomplete())
	if err == nil && x.rec.status >= http.StatusBadRequest && (x.inTx || harmless) {
		err = errRefused
	}
	if harmless && !x.inTx {
		if err == nil {
			x.config.log().Warn("sqllock: NothingHappened was ignored, as the handler's status is under 400", "status", x.rec.status)
		}
		return Retryable(err)
	}
	return err
}

func (x *exchange) answer(req Request, result Result, err error) {
	if !result.Replayed {
		x.replaying.leave()
	}
	if x.rec != nil {
		x.rec.detach()
	}
	switch {
	case x.rec == nil && err == nil:
		x.replay(req, result.Value)
	case x.rec == nil:
		x.refuse(x.explain(err))
	case errors.Is(err, errRefused) && x.rec.dropped:
		x.refuse(notCommitted)
	case err == nil && x.rec.dropped:
		x.refuse(notStored(x.rec.status))
	case err == nil || errors.Is(err, errRefused):
		x.rec.send()
	case result.Value != nil: // it has happened, so its client should hear
		x.config.log().Warn("sqllock: a response was sent but not stored", "error", err)
		x.rec.send()
	default:
		if p := x.explain(err); !x.retract() {
			x.refuse(p)
		}
	}
}

// retract breaks off a response that has started, where it would tell of a success
// that does not count. It reports whether one had started.
func (x *exchange) retract() (started bool) {
	status, bypassed := x.rec.bypassed()
	if x.rec.streaming || bypassed && x.inTx && status < http.StatusBadRequest {
		abort(x.w)
	}
	return x.rec.streaming || bypassed
}

func (x *exchange) explain(err error) *Problem {
	served := x.rec != nil
	harmless, failure := x.verdict.read()
	switch {
	case served:
	case errors.Is(err, ErrInProgress):
		return inProgress.because(err)
	case errors.Is(err, ErrMismatch):
		return mismatch.because(err)
	case errors.Is(err, ErrUnknownOutcome):
		if err != ErrUnknownOutcome { //nolint:errorlint // one that wraps it has a cause
			x.config.log().Error("sqllock: an idempotent request was not recovered", "method", x.r.Method, "route", x.r.Pattern, "error", err)
		}
		return unknownOutcome.because(err)
	}
	told := failure != nil && x.config.onProblem != nil // the application has its own error back
	if !told && x.r.Context().Err() == nil {
		if !served && errors.Is(err, context.Canceled) {
			err = errSilent
		}
		x.config.log().Error("sqllock: an idempotent request failed", "method", x.r.Method, "route", x.r.Pattern, "error", cmp.Or(failure, err))
	}
	p := notCommitted
	switch {
	case served && !x.inTx && !harmless:
		p = unknownOutcome
	case x.inTx && lostRace(failure):
		p = unavailable
	case failure != nil || errors.Is(err, errNoResponse) || errors.Is(err, errWrongLength) || served && !x.inTx:
		p = noResponse
	case x.keyless && served && store.Is(err, store.Broken): // it may have committed, and no key would stop a retry
		p = unknownOutcome
	case !served || errors.Is(err, errSpool) || errors.Is(err, lock.ErrUnavailable) || errors.Is(err, lock.ErrLost) || lostRace(err):
		p = unavailable
	}
	return p.because(cmp.Or(failure, err))
}
