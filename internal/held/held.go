// Package held is what leases and transactions know of each other through a
// context, without making that a part of package lock's API.
package held

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/lock/driver"
)

// Behind is idempotency.ContextKey.
const Behind = "sqllock/request-context"

// Value is ctx.Value, but also looks into the request's context where a framework's
// own hides that, as Gin's does.
func Value[T, Key any](ctx context.Context, key Key) (T, bool) {
	found, ok := ctx.Value(key).(T)
	if ok {
		return found, true
	}
	if look, hidden := ctx.Value(Behind).(func(context.Context, any) any); hidden {
		found, ok = look(ctx, key).(T)
	}
	return found, ok
}

// LeaseKey is where a context keeps its innermost [Lease].
type LeaseKey struct{}

// A Lease is a lock.Lease.
type Lease interface {
	// Keys lists the keys of this lease, then those of the leases around it.
	Keys() []Key
}

// LeaseOf returns the innermost lease of ctx, or nil.
func LeaseOf(ctx context.Context) Lease {
	lease, _ := Value[Lease](ctx, LeaseKey{})
	return lease
}

// KeysOf returns the keys of every lease in ctx.
func KeysOf(ctx context.Context) []Key {
	if lease := LeaseOf(ctx); lease != nil {
		return lease.Keys()
	}
	return nil
}

// Innermost returns the first key of the lease that ctx is known to carry.
func Innermost(ctx context.Context) Key { return LeaseOf(ctx).Keys()[0] }

// A Key is one acquisition of one key. That of a txlock has only a name.
type Key struct {
	Name   string // as drivers see it
	ID     string
	TTL    time.Duration
	Shared bool
	Permit bool
	Grant  driver.Grant
	// Fenced means that some transaction has locked the key's row for this acquisition.
	Fenced *atomic.Bool
	Holder
}

// Leased reports whether the key is a lease's, and not a txlock's.
func (k Key) Leased() bool { return k.Holder != nil }

// Exclusive reports whether the key keeps out everyone else.
func (k Key) Exclusive() bool { return !k.Shared && !k.Permit }

// A Holder answers for a Key.
type Holder interface {
	// Verify reports a loss that is known without asking the driver.
	Verify() error
	// Check confirms with the driver that the key is held.
	Check(ctx context.Context) error
}

// DefaultTTL is a locker's, unless it is given another. It also stands in for the TTL that a txlock lacks.
const DefaultTTL = 30 * time.Second
