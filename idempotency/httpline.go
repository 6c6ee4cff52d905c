package idempotency

import (
	"bufio"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"
)

// pushPatience is how long Push waits to report an error.
const pushPatience = 100 * time.Millisecond

var errHijack = fmt.Errorf("sqllock: a guarded handler cannot hijack its connection: %w", http.ErrNotSupported)

// A line is what a handler may do to its client while the response is held back.
// It has no Unwrap, which would be a way around the recorder.
type line struct {
	client   http.ResponseWriter
	outer    http.Header   // as outer middleware left it
	last     chan struct{} // closed once all that was started has been sent
	chunked  bool          // by withholdEnd
	detached bool
}

func newLine(w http.ResponseWriter) *line { return &line{client: w, outer: w.Header().Clone()} }

func (l *line) SetReadDeadline(t time.Time) error {
	return http.NewResponseController(l.client).SetReadDeadline(t)
}

func (l *line) SetWriteDeadline(t time.Time) error {
	return http.NewResponseController(l.client).SetWriteDeadline(t)
}

func (l *line) EnableFullDuplex() error {
	return http.NewResponseController(l.client).EnableFullDuplex()
}

func (l *line) Hijack() (net.Conn, *bufio.ReadWriter, error) { return nil, nil, errHijack }

func (l *line) CloseNotify() <-chan bool {
	if notifier, ok := innermost(l.client).(closeNotifier); ok {
		return notifier.CloseNotify()
	}
	return nil
}

func (l *line) Push(target string, opts *http.PushOptions) error {
	pusher, ok := find[http.Pusher](l.client)
	if !ok || l.detached {
		return http.ErrNotSupported
	}
	if opts != nil {
		opts = &http.PushOptions{Method: opts.Method, Header: opts.Header.Clone()}
	}
	result := make(chan error, 1)
	l.behind(func() { result <- pusher.Push(target, opts) })
	select {
	case err := <-result:
		return err
	case <-time.After(pushPatience):
		return nil
	}
}

// inform sends a 1xx status. Only the server's own writer is given one: many
// wrappers would take it for the final status, and turn a later failure into a 200.
func (l *line) inform(status int, header http.Header) {
	w := innermost(l.client)
	if _, ok := w.(serverWriter); !ok {
		return
	}
	l.behind(func() {
		before := w.Header().Clone()
		replace(w.Header(), header)
		w.WriteHeader(status)
		replace(w.Header(), before)
	})
}

// behind runs a write in order, but does not let a slow client hold up the handler.
func (l *line) behind(write func()) {
	previous, done := l.last, make(chan struct{})
	l.last = done
	go func() {
		defer close(done)
		if previous != nil {
			<-previous
		}
		write()
	}()
}

func (l *line) wait() {
	if l.last != nil {
		<-l.last
	}
}

// withholdEnd makes a response that is written past the recorder chunked. However
// much of it is flushed, it is then incomplete until we return, and abort can void it.
func (l *line) withholdEnd() {
	l.chunked = l.outer["Transfer-Encoding"] == nil
	if l.chunked {
		l.client.Header().Set("Transfer-Encoding", "chunked")
	}
}

// detach ends the handler's use of the line.
func (l *line) detach() {
	l.wait()
	if l.chunked {
		l.client.Header().Del("Transfer-Encoding")
	}
	l.chunked, l.detached = false, true
}

// bypassed reports whether a response was written past the recorder, as it is by a
// framework that keeps its own writer. The status is zero if it cannot be known.
func (l *line) bypassed() (status int, ok bool) {
	framework, found := find[statusKeeper](l.client)
	switch {
	case !found:
		typeChanged := !slices.Equal(l.client.Header()["Content-Type"], l.outer["Content-Type"])
		return 0, typeChanged || hasStatus(innermost(l.client))
	case framework.Written():
		return framework.Status(), true
	}
	return 0, false
}
