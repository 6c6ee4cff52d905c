package lock

import (
	"cmp"
	"context"
	"time"

	"github.com/sqllock/sqllock/internal/held"
)

// fenceView is a Lease as package fence sees it.
type fenceView Lease

func (v *fenceView) Keys() (keys []held.Key) {
	for l := (*Lease)(v); l != nil; l = l.outer {
		for _, u := range l.uses {
			keys = append(keys, u.heldKey())
		}
	}
	return keys
}

func (u *use) heldKey() held.Key {
	return held.Key{
		Name:   u.key,
		ID:     u.id,
		TTL:    u.ttl,
		Shared: u.place.mode == shared,
		Permit: u.place.mode == permit,
		Grant:  u.grant,
		Fenced: &u.fenced,
		Holder: fenceHolder{u},
	}
}

type fenceHolder struct{ *use }

// Verify asks the hold too, since a lease hears of no loss until it is complete.
func (f fenceHolder) Verify() error {
	f.locker.mu.Lock()
	defer f.locker.mu.Unlock()
	f.expire(time.Now())
	return cmp.Or(f.lease.verifyLocked(), f.err)
}

func (f fenceHolder) Check(ctx context.Context) error { return f.check(ctx) }
