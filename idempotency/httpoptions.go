package idempotency

import (
	"errors"
	"fmt"
	"net/http"
)

// httpConfig holds the options that only a middleware reads.
type httpConfig struct {
	keyless       bool
	maxRequest    int64
	keyOf         func(*http.Request) string
	fingerprintOf func(*http.Request) ([]byte, error)
	labelOf       func(*http.Request) string
	recoverHTTP   func(http.ResponseWriter, *http.Request, Unsettled) (bool, error)
	onProblem     func(http.ResponseWriter, *http.Request, Problem)
}

var defaultHTTP = httpConfig{maxRequest: 10 << 20}

// AllowKeyless has a middleware let a request without a key through, unguarded.
func AllowKeyless() Option {
	return func(c *config) error { c.keyless = true; return nil }
}

// WithMaxRequest sets the largest body that a middleware accepts. The default is 10 MiB.
func WithMaxRequest(bytes int64) Option {
	return func(c *config) error {
		c.maxRequest = bytes
		if bytes <= 0 {
			return fmt.Errorf("request limit %d is not positive", bytes)
		}
		return nil
	}
}

// WithKey has a middleware take the key from fn, not from the Idempotency-Key
// header. An empty string means that the request has none. fn is given a copy of
// the request, so it may read the body or the form, which the handler still gets.
func WithKey(fn func(*http.Request) string) Option {
	return func(c *config) error { c.keyOf = fn; return needsFunction("WithKey", fn == nil) }
}

// WithFingerprint has a middleware compare a retry by what fn returns, in place of
// the body's bytes. The method, path and query are still compared. fn may read the
// body as in [WithKey], and its error refuses the request with status 400.
func WithFingerprint(fn func(*http.Request) ([]byte, error)) Option {
	return func(c *config) error { c.fingerprintOf = fn; return needsFunction("WithFingerprint", fn == nil) }
}

// WithLabel has a middleware take [Request.Label] from fn, which may read the body
// as in [WithKey].
func WithLabel(fn func(*http.Request) string) Option {
	return func(c *config) error { c.labelOf = fn; return needsFunction("WithLabel", fn == nil) }
}

// WithErrorHandler has fn write a middleware's own error responses, which are never
// stored. The status is the problem's, unless fn sets another. If fn writes
// nothing, the client gets the default, application/problem+json.
func WithErrorHandler(fn func(http.ResponseWriter, *http.Request, Problem)) Option {
	return func(c *config) error { c.onProblem = fn; return needsFunction("WithErrorHandler", fn == nil) }
}

func needsFunction(option string, missing bool) error {
	if missing {
		return errors.New(option + " needs a function")
	}
	return nil
}
