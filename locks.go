package sqllock

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/txn"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/txlock"
)

// Lock waits for key, and calls fn while it holds a lease on it. The lease is renewed until fn
// returns. If it is lost, fn's context is cancelled and Lock returns [lock.ErrLost].
//
// A frozen process can outlive its lease, so write to the database through [Client.Tx] with
// fn's context. To give up on a busy key, pass [lock.WithWait] and test for [lock.ErrBusy].
func (c *Client) Lock(ctx context.Context, key string, fn func(context.Context) error, opts ...lock.Option) error {
	return c.Locker.Do(ctx, key, fn, opts...)
}

// LockTx begins a transaction that holds key, calls fn and commits. An error or a panic rolls
// back, and fn may be called again after a conflict. It waits for the key until ctx ends, and
// excludes [Client.Lock] on every strategy.
//
// Inside another transaction that sqllock began, it locks the key in that one until it ends.
func (c *Client) LockTx(ctx context.Context, key string, fn func(context.Context, *sql.Tx) error, opts ...txlock.Option) error {
	if err := c.requireOpen(); err != nil {
		return err
	}
	return txlock.Do(ctx, c.DB, key, fn, opts...)
}

// Tx begins a transaction, calls fn and commits. An error or a panic rolls back, and fn may be
// called again after a conflict. Any leases in ctx guard it, as [fence.Guard] describes: if one
// has been lost, Tx returns [lock.ErrLost], and otherwise it commits before the next holder's.
//
// Inside another transaction that sqllock began, it runs fn in a savepoint of that one.
func (c *Client) Tx(ctx context.Context, fn func(context.Context, *sql.Tx) error, opts ...fence.Option) error {
	if err := c.requireOpen(); err != nil {
		return err
	}
	return txn.Guarded(ctx, store.Of(c.DB), held.KeysOf(ctx), fn, opts)
}

// forever is about as long as a time.Duration can be.
const forever = 250 * 365 * 24 * time.Hour

// RunOnce calls fn in a transaction, unless a call with this name has ever committed. It is
// for a data migration at start-up. Replicas that call it meanwhile wait for the commit. After an
// error or a crash nothing is recorded, and the next caller runs fn. A name is 1 to 1,024 bytes.
//
// On MySQL and MariaDB a statement such as ALTER TABLE commits the transaction by itself. Until fn
// has then succeeded, other callers get [idempotency.ErrUnknownOutcome].
func (c *Client) RunOnce(ctx context.Context, name string, fn func(context.Context, *sql.Tx) error) error {
	request := idempotency.Request{Scope: keys.Reserved + "once", Key: name, Label: "RunOnce " + name}
	_, err := c.once.DoTx(ctx, request, func(ctx context.Context, tx *sql.Tx) ([]byte, error) { return nil, fn(ctx, tx) })
	switch {
	case errors.Is(err, idempotency.ErrUnknownOutcome):
		return fmt.Errorf("sqllock: RunOnce %.100q: %w; if its transaction committed early and no replica is still running it, "+
			"settle or forget it with `sqllock requests`", name, err)
	case err != nil:
		return fmt.Errorf("sqllock: RunOnce %.100q: %w", name, err)
	}
	return nil
}
