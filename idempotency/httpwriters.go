package idempotency

import (
	"net/http"
	"reflect"
	"time"
)

// What a response writer may be able to do.
type (
	wrapper       interface{ Unwrap() http.ResponseWriter }
	closeNotifier interface{ CloseNotify() <-chan bool }
	// A serverWriter is net/http's own, for HTTP/1 or HTTP/2.
	serverWriter interface{ EnableFullDuplex() error }
	// A statusKeeper, such as Gin's writer, says what has been written to it.
	statusKeeper interface {
		Written() bool
		Status() int
	}
)

// hasStatus reports whether w is net/http's, and has been given its status. net/http has no
// call to ask that, but an invalid status panics before the first valid one and is ignored after it.
func hasStatus(w http.ResponseWriter) (ignored bool) {
	const invalidStatus = 0
	if t := reflect.TypeOf(w); t.Kind() != reflect.Pointer || t.Elem().PkgPath() != "net/http" {
		return false
	}
	defer func() { ignored = recover() == nil }()
	w.WriteHeader(invalidStatus)
	return true
}

// abort breaks off a response. A deadline comes first, since a framework may
// recover from the panic and finish the response.
func abort(w http.ResponseWriter) {
	if http.NewResponseController(w).SetWriteDeadline(time.Unix(1, 0)) != nil {
		panic(http.ErrAbortHandler)
	}
}

// find returns the first writer that is a T, among w and those that it wraps.
func find[T any](w http.ResponseWriter) (T, bool) {
	for {
		found, ok := w.(T)
		outer, wraps := w.(wrapper)
		if ok || !wraps {
			return found, ok
		}
		w = outer.Unwrap()
	}
}

func innermost(w http.ResponseWriter) http.ResponseWriter {
	for outer, ok := w.(wrapper); ok; outer, ok = w.(wrapper) {
		w = outer.Unwrap()
	}
	return w
}
