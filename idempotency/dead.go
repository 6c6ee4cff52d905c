package idempotency

// Do commits its row as running, and holds the key's lease until it has stored a result. So
// whoever gets that lease and finds the row still running knows that its owner has died, and
// buries it. Do has the lease anyway. DoTx takes it to inquire, and DoIn does so in the
// background, as its caller's transaction may be in the way.

import (
	"context"
	"errors"

	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
)

// leftRunning reports whether r is a row of Do's that has no result yet. r may be nil.
func (r *row) leftRunning() bool { return r != nil && r != uncommitted && r.state == running }

// ownerGone is the cause of a running row whose lock is free.
const ownerGone = "its process died, panicked or was cut off before it stored a result"

// bury reads the row with its lock held. If it is running, its owner has died.
func (c *call) bury(ctx context.Context) (other *row, err error) {
	err = c.store.Quick(ctx, func(conn *store.Conn) error {
		other, err = readRow(ctx, conn, read, c.key)
		if err != nil || !other.leftRunning() {
			return err
		}
		err = c.abandon(ctx, conn, other.owner, ownerGone)
		if err == nil {
			other, err = readRow(ctx, conn, read, c.key)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return other, nil
}

// inquire returns what has become of a running row.
func (c *call) inquire(ctx context.Context, seen *row) (other *row, err error) {
	err = c.locked(ctx, func(ctx context.Context) (err error) {
		other, err = c.bury(ctx)
		return err
	})
	if errors.Is(err, errLockedOut) {
		return seen, nil
	}
	return other, err
}

// inquireLater is inquire for the sake of the next retry.
func (c *call) inquireLater(seen *row) {
	c.later(func(ctx context.Context) {
		if _, err := c.inquire(ctx, seen); err != nil && !errors.Is(err, lock.ErrClosed) {
			c.config.log().Warn("sqllock: could not tell whether a request is still running; its next retry asks again", "id", c.id(), "error", err)
		}
	})
}
