package idempotency

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
)

// maxHeldBack is the largest body that waits for its request to be stored.
const maxHeldBack = 64 << 20

var (
	errNoResponse = errors.New("sqllock: the handler wrote no status and no body to the ResponseWriter that the middleware gave it, " +
		"which does not count as success; call WriteHeader on that writer, or with Gin or Echo use the adapters in contrib/web")
	errWrongLength = errors.New("sqllock: the handler's body does not have the Content-Length that it declared")
	errLateWrite   = errors.New("sqllock: the response was written after the idempotency middleware had returned")
)

// A recorder holds a response back until it has been stored.
type recorder struct {
	*line
	mayStream bool

	header    http.Header // the handler's view
	sent      http.Header // as of WriteHeader
	status    int         // zero until the handler states one
	declared  int64       // the Content-Length, or -1
	written   int64
	body      spool
	failure   error // of the spool
	flushed   bool
	streaming bool // too large to hold back, and on its way to the client
	dropped   bool // too large to hold back, and lost
}

func newRecorder(w http.ResponseWriter, mayStream bool) *recorder {
	r := &recorder{line: newLine(w), mayStream: mayStream, header: w.Header().Clone(), declared: -1}
	if !mayStream {
		r.withholdEnd()
	}
	return r
}

func (r *recorder) Header() http.Header { return r.header }

func (r *recorder) WriteHeader(status int) {
	switch {
	case r.status != 0 || r.detached:
	case status < 100 || status > 999:
		panic(fmt.Sprint("invalid WriteHeader code ", status)) // as net/http does, but before anything is stored
	case status == http.StatusSwitchingProtocols: // there is no connection to hijack
	case status < http.StatusOK:
		r.inform(status, r.header.Clone())
	default:
		r.status, r.sent = status, r.header.Clone()
		if n, err := strconv.ParseInt(r.sent.Get("Content-Length"), 10, 64); err == nil && n >= 0 {
			r.declared = n
		}
		if _, typed := r.sent["Content-Type"]; r.flushed && !typed {
			r.sent["Content-Type"] = nil // net/http would have had nothing to sniff
		}
	}
}

// Flush takes effect when the response is sent. It states no status.
func (r *recorder) Flush() {
	r.flushed = true
	if r.streaming && !r.detached {
		_ = http.NewResponseController(r.client).Flush()
	} else if _, typed := r.sent["Content-Type"]; r.status != 0 && r.written == 0 && !typed {
		r.sent["Content-Type"] = nil
	}
}

func (r *recorder) bodyless() bool {
	return r.status == http.StatusNoContent || r.status == http.StatusNotModified
}

func (r *recorder) Write(p []byte) (int, error) {
	if r.detached {
		return 0, errLateWrite
	}
	r.WriteHeader(http.StatusOK)
	if len(p) == 0 {
		return 0, nil
	}
	if r.bodyless() {
		return 0, http.ErrBodyNotAllowed
	}
	r.written += int64(len(p))
	if r.declared >= 0 && r.written > r.declared {
		return 0, http.ErrContentLength
	}
	if r.streaming {
		return r.client.Write(p)
	}
	n := 0
	if !r.dropped && r.written <= maxHeldBack {
		n, r.failure = r.body.Write(p)
		if r.failure == nil {
			return n, nil
		}
	}
	if r.mayStream {
		r.streaming, r.failure = true, nil
		r.start()
		more, err := r.client.Write(p[n:])
		return n + more, err
	}
	r.dropped = true
	r.body.close()
	return len(p), nil // an error could make the handler undo its work, and run again
}

func (r *recorder) WriteString(s string) (int, error) { return r.Write([]byte(s)) }

func (r *recorder) ReadFrom(source io.Reader) (int64, error) {
	return io.Copy(struct{ io.Writer }{r}, source)
}

// incomplete returns why there is no response to store or send, if there is none.
func (r *recorder) incomplete() error {
	switch {
	case r.status == 0:
		return errNoResponse
	case r.declared >= 0 && r.written != r.declared && !r.bodyless():
		return errWrongLength
	}
	return r.failure
}

func (r *recorder) start() {
	r.wait()
	replace(r.client.Header(), r.sent)
	r.client.WriteHeader(r.status)
	_ = copyTo(r.client, r.body.reader()) // a client that has gone will retry
}

func (r *recorder) send() {
	if !r.streaming {
		r.start()
	}
	// Trailers that were not declared need a chunked response.
	trailers := false
	for name := range r.header {
		trailers = trailers || isLateTrailer(name)
	}
	if r.flushed || trailers {
		_ = http.NewResponseController(r.client).Flush()
	}
	// Only trailers: a writer that sends its header later would take any other change too.
	for name, values := range r.header {
		if isLateTrailer(name) || declaresTrailer(r.sent, name) {
			r.client.Header()[name] = values
		}
	}
}

func (r *recorder) close() {
	r.detach()
	r.body.close()
}

func isLateTrailer(name string) bool { return strings.HasPrefix(name, http.TrailerPrefix) }

func declaresTrailer(header http.Header, name string) bool {
	for declared := range strings.SplitSeq(strings.Join(header["Trailer"], ","), ",") {
		if strings.EqualFold(strings.TrimSpace(declared), name) {
			return true
		}
	}
	return false
}

func replace(header, with http.Header) {
	clear(header)
	maps.Copy(header, with)
}
