package idempotency

import (
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"time"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/store"
)

// A Recovery finds out whether a request with an unknown outcome had its effect. If it
// did, result is what the request should have returned. It returns an error if it
// cannot tell, as when the effect may still be on its way.
type Recovery func(ctx context.Context, request Unsettled) (result []byte, happened bool, err error)

// WithRecovery has [Guard.Do] ask fn where it would return [ErrUnknownOutcome]. fn runs
// under the key's lease, so no other retry asks or acts meanwhile. If the effect
// happened, its result is stored and replayed. If not, the request runs afresh. After
// an error the outcome stays unknown, and the next retry asks again.
func WithRecovery(fn Recovery) Option {
	return func(c *config) error { c.recovery = fn; return nil }
}

type idKey struct{}

// IDFrom returns the id of the request whose work has ctx: 64 hexadecimal digits, the
// same in every retry. Send it along with an outside effect, so that a [Recovery] can
// look the effect up. It returns "" outside a request.
func IDFrom(ctx context.Context) string {
	if c, ok := held.Value[*call](ctx, idKey{}); ok {
		return c.id()
	}
	return ""
}

func (c *call) id() string { return hex.EncodeToString(c.key[:]) }

func (c *call) attach(ctx context.Context) context.Context { return context.WithValue(ctx, idKey{}, c) }

func (c *call) mayRecover(other *row) bool {
	return c.config.recovery != nil && c.repeatsUnknown(other)
}

// recoverOutcome asks about an unknown row, with its lock held. It returns the same
// row if the effect did not happen, and otherwise what is stored afterwards.
func (c *call) recoverOutcome(ctx context.Context, other *row) (*row, error) {
	c.starting()
	var now time.Time
	err := c.store.Quick(ctx, func(conn *store.Conn) (err error) { now, err = store.Now(ctx, conn); return err })
	if err != nil {
		return nil, err
	}
	request, _ := describe(c.key[:], other, now.UnixMicro())
	value, happened, err := c.config.recovery(c.attach(ctx), request)
	// Without the lease, another retry may have had the effect since the answer was true.
	if err = cmp.Or(err, context.Cause(ctx), checkSize(value)); err != nil {
		return nil, fmt.Errorf("%w, and the recovery could not tell: %w", ErrUnknownOutcome, err)
	}
	if !happened {
		return other, nil
	}
	stored := &row{hash: other.hash, state: done, result: value}
	err = c.persist(context.WithoutCancel(ctx), func(ctx context.Context, conn *store.Conn) error {
		ours, err := c.conclude(ctx, conn, other.owner, value)
		if err != nil || ours {
			return err
		}
		// The first caller may have woken up, and stored its own result.
		latest, err := readRow(ctx, conn, read, c.key)
		if latest != nil && latest.state == done {
			stored = latest
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%w: the effect happened, but its result was not stored: %w", ErrUnknownOutcome, err)
	}
	return stored, nil
}
