package idempotency

import (
	"cmp"
	"context"
	"errors"

	"github.com/sqllock/sqllock/internal/store"
)

// ErrNotUnknown means that there is nothing to settle: the key has a result, or
// is not stored at all.
var ErrNotUnknown = errors.New("sqllock: the outcome of this key is not unknown")

// Settle records that a request whose outcome was unknown did take effect.
// Retries are given value. For a middleware's key, that is a response in
// HTTP/1.1 form, or else the body of a 200.
func (g *Guard) Settle(ctx context.Context, scope, key string, value []byte) error {
	if err := checkSize(value); err != nil {
		return err
	}
	return g.byHand(ctx, scope, key, func(c *call, conn *store.Conn, owner string) error {
		_, err := c.conclude(ctx, conn, owner, done, value)
		return err
	})
}

// Forget records that a request whose outcome was unknown had no effect. A retry
// runs afresh.
func (g *Guard) Forget(ctx context.Context, scope, key string) error {
	return g.byHand(ctx, scope, key, func(c *call, conn *store.Conn, owner string) error { return c.forget(ctx, conn, owner) })
}

func (g *Guard) byHand(ctx context.Context, scope, key string, fn func(c *call, conn *store.Conn, owner string) error) error {
	c, err := g.newCall(Request{Scope: scope, Key: key}, nil)
	if err != nil {
		return err
	}
	defer g.calls.Done()
	err = c.locked(ctx, func(ctx context.Context) error {
		other, err := c.bury(ctx)
		if err != nil || other == nil || other.state != unknown {
			return cmp.Or(err, ErrNotUnknown)
		}
		return c.store.Quick(ctx, func(conn *store.Conn) error { return fn(c, conn, other.owner) })
	})
	if errors.Is(err, errLockedOut) {
		return ErrInProgress
	}
	return err
}
