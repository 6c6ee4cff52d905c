package idempotency

import (
	"context"
	"fmt"

	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/lock"
)

// patience bounds the database's part before the handler, beyond any WithWait.
const patience = pause.Silent

var errSilent = fmt.Errorf("%w: no answer, or no free connection in the pool, within %v", lock.ErrUnavailable, patience)

// context returns the context for one request. Until begin has reported true, it
// ends when the client leaves or the database takes too long.
func (h *handler) context(client context.Context) (ctx context.Context, begin func() bool, end func()) {
	parent, release := client, func() {}
	// A disconnect would hide a later loss of the lease, so under one it must stop the work.
	if _, leased := lock.FromContext(client); !h.inTx && !leased {
		parent, release = withoutDisconnect(client)
	}
	ctx, cancel := context.WithCancel(parent)
	waiting, stop := context.WithTimeout(client, max(h.config.wait+patience, h.config.wait))
	begin = context.AfterFunc(waiting, cancel)
	return ctx, begin, func() { begin(); stop(); cancel(); release() }
}

// withoutDisconnect ignores a cancellation that has no cause, which is how
// net/http reports a client that has gone.
func withoutDisconnect(client context.Context) (context.Context, func()) {
	ctx, expire := context.WithoutCancel(client), func() {}
	if deadline, ok := client.Deadline(); ok {
		ctx, expire = context.WithDeadline(ctx, deadline)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(client, func() {
		if cause := context.Cause(client); cause != client.Err() { //nolint:errorlint // one that wraps it is a cause
			cancel(cause)
		}
	})
	return ctx, func() { stop(); cancel(nil); expire() }
}
