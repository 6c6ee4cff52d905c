// Package bridge has what the adapters share: it runs one of a framework's calls
// through a middleware that is made for net/http.
package bridge

import (
	"context"
	"maps"
	"net/http"

	"github.com/sqllock/sqllock/idempotency"
)

// A Middleware is a guard's Middleware or TxMiddleware.
type Middleware func(func(*http.Request) string, ...idempotency.Option) func(http.Handler) http.Handler

// A Bridge is one middleware, for all of its requests.
type Bridge struct{ handler http.Handler }

// A Call is one request.
type Call struct {
	// Scope is given a copy of the request, with its own reader of the body.
	Scope func(*http.Request) string
	// Guarded runs the handlers, unless the middleware answers in their place. After
	// an error, what they wrote is discarded and the caller of Serve must respond. In a
	// transaction it may be called again.
	Guarded func(http.ResponseWriter, *http.Request) error
	// Succeeded is set by Guarded if the handlers had answered with a success before
	// their error. Its headers, such as a cookie, are then discarded too.
	Succeeded bool
	// Unguarded runs them for a request that goes through, such as a GET.
	Unguarded func(*http.Request)

	client clientWriter
	err    error
	header http.Header // as the failed handler left it
}

// discard forgets a run that another is to replace.
func (c *Call) discard() { c.Succeeded, c.err, c.header, c.client.muted = false, nil, nil, false }

type callKey struct{}

func callOf(r *http.Request) *Call { return r.Context().Value(callKey{}).(*Call) }

// New panics if there is no scope function, or if an option is invalid.
func New(middleware Middleware, hasScope bool, opts []idempotency.Option) Bridge {
	var scope func(*http.Request) string
	if hasScope {
		scope = func(r *http.Request) string { return callOf(r).Scope(r) }
	}
	return Bridge{middleware(scope, opts...)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		c := callOf(r)
		if w == &c.client {
			c.Unguarded(r)
			return
		}
		idempotency.OnDiscard(r.Context(), c.discard)
		c.err = c.Guarded(w, r)
		if c.err != nil {
			c.header = w.Header().Clone()
			idempotency.Fail(r.Context(), c.err)
			c.client.muted = true
		}
	}))}
}

// Serve returns the error of c.Guarded. Otherwise it has responded.
func (b Bridge) Serve(w http.ResponseWriter, r *http.Request, c *Call) error {
	c.client.ResponseWriter = w
	outer := w.Header().Clone()
	b.handler.ServeHTTP(&c.client, r.WithContext(context.WithValue(r.Context(), callKey{}, c)))
	if c.err != nil {
		// The error's response may need the handler's headers, such as Retry-After, but not those of its body.
		clear(w.Header())
		if c.Succeeded {
			c.header = outer
		}
		maps.Copy(w.Header(), c.header)
		for _, name := range []string{"Content-Type", "Content-Length", "Content-Encoding"} {
			w.Header().Del(name)
			if outer[name] != nil {
				w.Header()[name] = outer[name]
			}
		}
	}
	return c.err
}

// A clientWriter can be muted, so that the framework's error handling answers in
// place of the middleware.
type clientWriter struct {
	http.ResponseWriter
	muted bool
}

func (w *clientWriter) WriteHeader(status int) {
	if !w.muted {
		w.ResponseWriter.WriteHeader(status)
	}
}

func (w *clientWriter) Write(p []byte) (int, error) {
	if w.muted {
		return len(p), nil
	}
	return w.ResponseWriter.Write(p)
}

func (w *clientWriter) Flush() {
	if !w.muted {
		_ = http.NewResponseController(w.ResponseWriter).Flush()
	}
}

func (w *clientWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
