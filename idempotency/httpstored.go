package idempotency

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/sqllock/sqllock/internal/trouble"
)

const (
	// maxStored is the largest body that is stored, which leaves room for headers.
	maxStored = 4 << 20

	replayedHeader = "Idempotent-Replayed"
	// standInHeader marks a stored response that is not the handler's own.
	standInHeader = "Sqllock-Stand-In"
	// unsetHeader names the headers that the handler deleted or suppressed.
	unsetHeader = "Sqllock-Unset"
)

// unstored headers belong to one response, or are secret.
var unstored = []string{"Set-Cookie", "Date", "Connection", "Keep-Alive", "Transfer-Encoding", "Content-Length", "Trailer", "Upgrade"}

// encode returns the response in HTTP/1.1 form, with the headers that the handler
// set. Those of outer middleware, such as a request id, are made anew each time.
func (r *recorder) encode() []byte {
	header := http.Header{}
	for name, values := range r.sent {
		if len(values) == 0 {
			header.Add(unsetHeader, name)
		} else if !slices.Contains(unstored, http.CanonicalHeaderKey(name)) && !slices.Equal(values, r.outer[name]) {
			header[name] = slices.Clone(values)
		}
	}
	for name := range r.outer {
		// Without a type of the handler's, a replay must sniff one as the first response did.
		if _, kept := r.sent[name]; !kept && name != "Content-Type" {
			header.Add(unsetHeader, name)
		}
	}
	for name, values := range header {
		header[name] = slices.DeleteFunc(values, unparsable)
	}
	if !r.streaming && !r.dropped && r.body.size <= maxStored {
		if stored, err := wireForm(r.status, header, r.body.reader(), r.body.size); err == nil && len(stored) <= MaxResult {
			return stored
		}
	}
	p := notStored(r.status)
	body := p.body()
	stored, _ := wireForm(p.Status, http.Header{"Content-Type": {problemJSON}, standInHeader: {"true"}}, bytes.NewReader(body), int64(len(body))) // from memory to memory
	return stored
}

// unparsable reports a header value that would make the stored response unreadable.
// Line breaks are written as spaces.
func unparsable(value string) bool {
	return strings.ContainsFunc(value, func(r rune) bool { return r == 0x7f || r < ' ' && r != '\t' && r != '\r' && r != '\n' })
}

func wireForm(status int, header http.Header, body io.Reader, size int64) ([]byte, error) {
	out := bytes.NewBuffer(make([]byte, 0, size+2*bytes.MinRead))
	response := http.Response{ProtoMajor: 1, ProtoMinor: 1, StatusCode: status, Header: header, ContentLength: size, Body: io.NopCloser(body)}
	err := response.Write(out)
	return out.Bytes(), err
}

// awaitReplay waits for a turn to read a large response. It calls begin, as the
// queue is not the database's fault.
func (x *exchange) awaitReplay(begin func() bool) error {
	x.replaying.leave()
	if !begin() {
		return cmp.Or(x.r.Context().Err(), errSilent)
	}
	waiting, stop := context.WithTimeout(x.r.Context(), storingPatience)
	defer stop()
	return x.replaying.take(waiting, replayingTurns)
}

func (x *exchange) replay(req Request, stored []byte) {
	response, err := ParseResponse(stored)
	if err != nil {
		x.replaying.leave()
		key, _ := x.guard.keyOf(req.Scope, req.Key) // it has been checked
		subject := trouble.Subject("the response to request", hex.EncodeToString(key[:]), x.config.namespace)
		x.guard.troubles.Report(x.r.Context(), x.guard.store, x.config.log(), subject, err)
		x.refuse(unreadableResponse.because(err))
		return
	}
	// A slow client should not keep a large response in memory.
	var body io.Reader = bytes.NewReader(response.Body)
	var aside spool
	defer aside.close()
	if len(response.Body) > smallSpool {
		if _, err := aside.Write(response.Body); err == nil {
			body = aside.reader()
		}
	}
	response.Body = nil
	x.replaying.leave()
	if response.Header.Get(standInHeader) != "" {
		var p problemBody
		_ = json.NewDecoder(body).Decode(&p) // encode wrote it
		x.refuse(newProblem(response.Status, ProblemResponseTooLarge, p.Title, p.Detail))
		return
	}
	header := x.w.Header()
	for _, name := range response.Header[unsetHeader] {
		header[name] = nil
	}
	response.Header.Del(unsetHeader)
	maps.Copy(header, response.Header)
	header.Set(replayedHeader, "true")
	x.w.WriteHeader(response.Status)
	_ = copyTo(x.w, body) // a client that has gone will retry
}
