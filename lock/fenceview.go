package lock

import (
	"context"

	"github.com/sqllock/sqllock/internal/held"
)

// fenceView is a Lease as package fence sees it.
type fenceView Lease

func (v *fenceView) Keys() (keys []held.Key) {
	for l := (*Lease)(v); l != nil; l = l.outer {
		for _, u := range l.uses {
			keys = append(keys, held.Key{
				Name:   u.key,
				ID:     u.id,
				TTL:    u.ttl,
				Shared: u.place.mode == shared,
				Permit: u.place.mode == permit,
				Holder: fenceHolder{u},
			})
		}
	}
	return keys
}

type fenceHolder struct{ *use }

func (f fenceHolder) Verify() error { return f.lease.verify() }

func (f fenceHolder) Check(ctx context.Context) error { return f.check(ctx) }

func (f fenceHolder) Attach(id any, start func() func(context.Context)) {
	l := f.locker
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.attached[id] == nil && !l.finished {
		l.attached[id] = start()
	}
}
