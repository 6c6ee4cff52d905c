package leases

import (
	"context"
	"errors"
	"time"

	"github.com/sqllock/sqllock/lock/driver"
)

// A Rider has work of its own to do as a lease is taken and released, and does it in the same
// statement. It is given the lease's row to write.
type Rider interface {
	// Take writes the row unless a live one is there, and then returns nil. It returns
	// errors.ErrUnsupported to have it taken as usual. After any error but that and
	// driver.ErrBusy, the row may have been written.
	Take(ctx context.Context, key, owner string, ttl time.Duration) error
	// Release reports whether it has dropped the row. If not, that is done as usual.
	Release(ctx context.Context, key, owner string) (dropped bool)
}

type riderKey struct{ key string }

// WithRider returns the context in which to take the lease on key.
func WithRider(ctx context.Context, key string, r Rider) context.Context {
	return context.WithValue(ctx, riderKey{key}, r)
}

// takeByRider returns errors.ErrUnsupported if the lease is to be taken as usual.
func (l *Grant) takeByRider(ctx context.Context) error {
	l.rider, _ = ctx.Value(riderKey{l.key}).(Rider)
	if l.rider == nil {
		return errors.ErrUnsupported
	}
	err := l.rider.Take(ctx, l.key, l.owner, l.ttl)
	if err != nil && !errors.Is(err, errors.ErrUnsupported) && !errors.Is(err, driver.ErrBusy) {
		l.abandon()
	}
	return err
}
