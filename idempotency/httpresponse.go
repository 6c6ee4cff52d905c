package idempotency

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
)

const (
	// maxStored is the largest body that is stored, which leaves room for headers.
	maxStored = 4 << 20
	// maxHeldBack is the largest body that waits in memory for a commit.
	maxHeldBack = 64 << 20

	replayedHeader = "Idempotent-Replayed"
	// standInHeader marks a stored response that is not the handler's own.
	standInHeader = "Sqllock-Stand-In"
)

// unstored headers belong to one response, or are secret.
var unstored = []string{"Set-Cookie", "Date", "Connection", "Keep-Alive", "Transfer-Encoding", "Content-Length", "Trailer", "Upgrade"}

// A recorder holds a response back until it has been stored.
type recorder struct {
	client    http.ResponseWriter
	mayStream bool

	header    http.Header // the handler's view
	sent      http.Header // as of WriteHeader
	status    int
	body      bytes.Buffer
	served    bool
	streaming bool // too large to store, and on its way to the client
	dropped   bool // too large even to hold back
}

func newRecorder(w http.ResponseWriter, mayStream bool) *recorder {
	return &recorder{client: w, mayStream: mayStream, header: w.Header().Clone()}
}

func (r *recorder) Header() http.Header { return r.header }

func (r *recorder) WriteHeader(status int) {
	if status < 100 || status > 999 {
		panic(fmt.Sprint("invalid WriteHeader code ", status)) // as net/http does, but before anything is stored
	}
	if r.status == 0 && status >= http.StatusOK {
		r.status, r.sent = status, r.header.Clone()
	}
}

// Flush is there for handlers that expect an http.Flusher.
func (r *recorder) Flush() { r.WriteHeader(http.StatusOK) }

func (r *recorder) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	size := r.body.Len() + len(p)
	if r.mayStream && !r.streaming && size > maxStored {
		r.start()
		r.streaming = true
	}
	switch {
	case r.streaming:
		return r.client.Write(p)
	case r.dropped || size > maxHeldBack:
		r.dropped, r.body = true, bytes.Buffer{}
		return len(p), nil // an error could make the handler undo its work, and run again
	}
	return r.body.Write(p)
}

func (r *recorder) start() {
	clear(r.client.Header())
	maps.Copy(r.client.Header(), r.sent)
	r.client.WriteHeader(r.status)
	_, _ = r.client.Write(r.body.Bytes()) // a client that has gone will retry
}

func (r *recorder) send() {
	if r.dropped {
		notStored(r.status).write(r.client)
		return
	}
	if !r.streaming {
		r.start()
	}
	maps.Copy(r.client.Header(), r.header) // trailers
}

// encode returns the response in HTTP/1.1 form, with the headers that the handler
// set. Those of outer middleware, such as a request id, are made anew each time.
func (r *recorder) encode() []byte {
	header := http.Header{}
	for name, values := range r.sent {
		if !slices.Contains(unstored, http.CanonicalHeaderKey(name)) && !slices.Equal(values, r.client.Header()[name]) {
			header[name] = slices.DeleteFunc(slices.Clone(values), unparsable)
		}
	}
	if !r.streaming && !r.dropped && r.body.Len() <= maxStored {
		if stored := wireForm(r.status, header, r.body.Bytes()); len(stored) <= MaxResult {
			return stored
		}
	}
	p := notStored(r.status)
	return wireForm(p.Status, http.Header{"Content-Type": {problemJSON}, standInHeader: {"true"}}, p.body())
}

// unparsable reports a header value that would make the stored response unreadable.
// Line breaks are written as spaces.
func unparsable(value string) bool {
	return strings.ContainsFunc(value, func(r rune) bool { return r == 0x7f || r < ' ' && r != '\t' && r != '\r' && r != '\n' })
}

func wireForm(status int, header http.Header, body []byte) []byte {
	var out bytes.Buffer
	response := http.Response{
		ProtoMajor: 1, ProtoMinor: 1, StatusCode: status, Header: header,
		ContentLength: int64(len(body)), Body: io.NopCloser(bytes.NewReader(body)),
	}
	_ = response.Write(&out) // from memory to memory
	return out.Bytes()
}

func replay(w http.ResponseWriter, stored []byte) {
	response, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(stored)), nil)
	if err != nil { // settled by hand
		response = &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: io.NopCloser(bytes.NewReader(stored))}
	}
	defer response.Body.Close()
	if response.Header.Get(standInHeader) == "" {
		w.Header().Set(replayedHeader, "true")
	}
	response.Header.Del(standInHeader)
	response.Header.Del("Content-Length") // outer middleware may compress
	maps.Copy(w.Header(), response.Header)
	w.WriteHeader(response.StatusCode)
	_, _ = io.Copy(w, response.Body)
}
