package lock

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/lock/driver"
)

// A hold is one grant from the driver.
type hold struct {
	locker *Locker
	config *config
	grant  driver.Grant
	id     string
	ttl    time.Duration
	key    string
	place  *place // nil for a ticket
	token  *token
	gone   chan struct{} // closed when err is set
	fenced atomic.Bool   // for package fence
	// inTransaction means that a transaction's write lock stands in for the grant, which
	// needs no renewal, and ends with it.
	inTransaction bool

	sent    time.Time // when the last good renewal was sent; the store counts from later
	due     time.Time // when to send the next
	failure error     // of the last renewal
	err     error     // why it was lost
	uses    []*use
	expiry  *time.Timer
	revoked bool // by the store
	freed   bool
}

// deadline leaves the work a third of the TTL to stop in.
func (h *hold) deadline() time.Time { return h.sent.Add(h.ttl * 2 / 3) }

// expire and lose are called with the locker's mutex held.
func (h *hold) expire(now time.Time) {
	if h.err != nil || h.inTransaction || now.Before(h.deadline()) {
		return
	}
	err := fmt.Errorf("%w: not renewed for %v of its %v TTL", ErrLost, now.Sub(h.sent).Round(time.Millisecond), h.ttl)
	if h.failure != nil {
		err = fmt.Errorf("%w: %v", err, h.failure) //nolint:errorlint // a loss must not pass for an outage
	}
	h.lose(h.locker.diagnose(err))
}

// diagnose adds the driver's guess at why its store has not answered.
func (l *Locker) diagnose(err error) error {
	if d, ok := l.client.(driver.Diagnoser); ok {
		if why := d.WhySilent(); why != "" {
			return fmt.Errorf("%w; %s", err, why)
		}
	}
	return err
}

// lose cancels the work. The grant is kept until the work has stopped or the TTL
// is up, and then released, since a session may outlive it.
func (h *hold) lose(cause error) {
	if h.err != nil || h.freed {
		return
	}
	h.err = cause
	close(h.gone)
	delete(h.locker.live, h)
	for _, u := range h.uses {
		u.lease.lose(cause)
	}
	h.expiry = time.AfterFunc(time.Until(h.sent.Add(h.ttl)), func() { _ = h.free() })
}

// call runs a driver call for at most one TTL, and takes in a loss that it reports.
func (h *hold) call(ctx context.Context, fn func(context.Context) error) error {
	err := bounded(ctx, h.ttl, fn)
	if errors.Is(err, ErrLost) {
		h.locker.mu.Lock()
		defer h.locker.mu.Unlock()
		h.revoked = true
		h.lose(err)
	}
	return err
}

// check asks the driver, and then our own clock, as the answer may be old.
func (u *use) check(ctx context.Context) error {
	if err := u.lease.verify(); err != nil {
		return err
	}
	return u.lease.explain(u.call(ctx, u.grant.Check))
}

var errNoAnswer = fmt.Errorf("%w: no answer, or no free connection in the pool", ErrUnavailable)

// bounded keeps our own timeout from passing for the caller's.
func bounded(ctx context.Context, timeout time.Duration, fn func(context.Context) error) error {
	inner, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := fn(inner)
	if deadline, ok := inner.Deadline(); ok && err != nil && !time.Now().Before(deadline) {
		<-inner.Done() // a dial meets the deadline just before the context does
	}
	switch {
	case err == nil || errors.Is(err, ErrLost):
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w, within %v", errNoAnswer, timeout.Round(time.Millisecond))
	}
	return err
}
