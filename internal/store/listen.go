package store

import (
	"context"
	"errors"

	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
)

// listenCheck is how often a listener makes sure that its link is alive.
const listenCheck = pause.Silent

// Listen runs st, which subscribes a session, and calls heard after each notification,
// until ctx ends, the link fails or the connection's lifetime is over. Without a session
// of its own, or a driver that can wait, Listen returns errors.ErrUnsupported.
func (s *Store) Listen(ctx context.Context, st *stmt.Statement, heard func()) error {
	if s.KnownPooled() || s.pool.backend.Dial == nil {
		return errors.ErrUnsupported
	}
	c, err := s.Keep(ctx)
	if err != nil {
		return err
	}
	defer c.Release()
	if !c.Direct || c.wire.Await == nil {
		return errors.ErrUnsupported
	}
	c.Break() // its subscription must not outlast the call
	if !c.slot.Expires.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, c.slot.Expires)
		defer cancel()
	}
	if err := c.LimitIdle(ctx, 0); err != nil {
		return err
	}
	for {
		check, cancel := context.WithTimeout(ctx, listenCheck)
		_, err := c.Exec(check, st)
		cancel()
		if err != nil {
			return err
		}
		check, cancel = context.WithTimeout(ctx, listenCheck)
		_ = c.raw.Raw(func(any) error {
			for c.wire.Await(check) == nil {
				heard()
			}
			return nil // the next statement finds out what went wrong
		})
		cancel()
	}
}
