package idempotency

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// largeBody is the size from which requests take turns to have a body in memory.
const largeBody = 256 << 10

// storingPatience bounds the wait for a turn, which an outage could make very long.
const storingPatience = time.Minute

var (
	inspectingTurns = make(chan struct{}, 2)
	storingTurns    = make(chan struct{}, 4)
	replayingTurns  = make(chan struct{}, 4)
)

// A turn is a place among the few that a channel has room for.
type turn struct{ among chan struct{} }

func (t *turn) take(ctx context.Context, among chan struct{}) error {
	select {
	case among <- struct{}{}:
		t.among = among
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (t *turn) leave() {
	if t.among != nil {
		<-t.among
		t.among = nil
	}
}

var copyBuffers = sync.Pool{New: func() any { return new([32 << 10]byte) }}

// copyTo uses only w's Write: net/http's ReadFrom flushes, which costs a short
// response its Content-Length.
func copyTo(w io.Writer, r io.Reader) error {
	buffer := copyBuffers.Get().(*[32 << 10]byte)
	defer copyBuffers.Put(buffer)
	_, err := io.CopyBuffer(struct{ io.Writer }{w}, r, buffer[:])
	return err
}

func (x *exchange) readBody() *Problem {
	if x.r.ContentLength > x.config.maxRequest {
		return tooLarge(x.config.maxRequest)
	}
	body := &spool{}
	if x.r.ContentLength > largeSpool {
		_ = body.spill() // to spare the budget; if it fails, Write finds out
	}
	var err error
	if x.r.Body != nil {
		err = copyTo(body, http.MaxBytesReader(x.w, x.r.Body, x.config.maxRequest))
	}
	if err == nil {
		x.body = body
		return nil
	}
	body.close()
	if limit, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return tooLarge(limit.Limit)
	} else if errors.Is(err, errSpool) {
		return x.explain(err)
	}
	return unreadableBody.because(err)
}

// view returns a copy of the request with the body at its start. What is read or
// parsed there changes no other copy.
func (x *exchange) view(ctx context.Context) (r *http.Request, done func()) {
	r = x.r.WithContext(ctx)
	// Parsing a multipart form adds to the first two, and a handler may be run again.
	if x.r.Form != nil || x.r.PostForm != nil || x.inTx {
		r = x.r.Clone(ctx)
	}
	if x.body != nil && x.r.Body != http.NoBody {
		r.Body = &bodyReader{source: x.body.reader()}
	}
	return r, func() {
		if r.MultipartForm != nil && x.r.MultipartForm == nil {
			_ = r.MultipartForm.RemoveAll() // net/http sees to the files of its own request alone
		}
	}
}

// inspect shows the request to a function of the application's. One that reads a
// large body is likely to keep it all in memory, so few do that at once.
func (x *exchange) inspect(fn func(*http.Request)) {
	r, done := x.view(x.r.Context())
	defer done()
	if x.body.size > largeBody {
		var reading turn
		defer reading.leave()
		// Not the client's context: a failed read would pass for a request without a key.
		r.Body.(*bodyReader).first = func() { _ = reading.take(context.Background(), inspectingTurns) }
	}
	fn(r)
}

type bodyReader struct {
	source io.Reader
	first  func() // called before the first read
	closed atomic.Bool
}

func (b *bodyReader) Read(p []byte) (int, error) {
	if b.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	if b.first != nil {
		b.first()
		b.first = nil
	}
	return b.source.Read(p)
}

func (b *bodyReader) Close() error {
	b.closed.Store(true)
	return nil
}
