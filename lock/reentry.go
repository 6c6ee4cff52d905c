package lock

import (
	"context"
	"fmt"
	"slices"
)

// A use is one lease's claim on a hold. Re-entry makes a tree of them, and the
// hold is freed when the whole tree has been released.
type use struct {
	*hold
	lease *Lease
	outer *use
	took  bool          // the outer use's turn
	turn  chan struct{} // full while a nested use runs; made on first re-entry
	refs  int           // itself until released, and each nested use
}

// enclosing returns the innermost unreleased use of key around the attempt.
func (a *attempt) enclosing(key string) *use {
	for l := a.lease.outer; l != nil; l = l.outer {
		if l.locker != a.locker || l.released {
			continue
		}
		for _, u := range l.uses {
			if u.key == key {
				return u
			}
		}
	}
	return nil
}

// reenterOrTake gets key from the lease around the call, or else from the driver.
func (a *attempt) reenterOrTake(key string) (*use, error) {
	if a.lease.outer != nil {
		a.locker.mu.Lock()
		if outer := a.enclosing(key); outer != nil {
			return a.nest(outer)
		}
		a.locker.mu.Unlock()
	}
	if a.blockedByTransaction() {
		return a.takeInTransaction(key)
	}
	return a.take(key)
}

// nest makes a use inside outer, and waits for its turn. It is called with the
// mutex held, and unlocks it.
func (a *attempt) nest(outer *use) (*use, error) {
	l := a.locker
	if have, want := outer.place.mode, a.mode(); have != exclusive && have != want {
		l.mu.Unlock()
		return nil, fmt.Errorf("%w: a %s hold cannot become %s, as two that tried would wait for each other; release it first",
			ErrUnsupported, have, want)
	}
	if outer.turn == nil {
		outer.turn = make(chan struct{}, 1)
	}
	outer.refs++
	u := outer.use(a.lease, outer)
	l.mu.Unlock()

	if outer.place.mode == shared {
		return u, nil
	}
	err := a.takeTurn(outer)
	if err == nil {
		u.took = true
		return u, nil
	}
	l.mu.Lock()
	unused := dropAll([]*use{u})
	l.mu.Unlock()
	_ = each(unused, (*hold).free)
	return nil, err
}

func (a *attempt) takeTurn(outer *use) error {
	select {
	case outer.turn <- struct{}{}:
		return nil
	default:
	}
	select {
	case outer.turn <- struct{}{}:
		return nil
	case <-outer.gone:
		return outer.err
	case <-a.timeout(0):
		return ErrBusy
	case <-a.ctx.Done():
		return a.ctx.Err()
	}
}

func (h *hold) use(l *Lease, outer *use) *use {
	u := &use{hold: h, lease: l, outer: outer, refs: 1}
	h.uses = append(h.uses, u)
	return u
}

// dropAll ends the uses and returns the holds that nobody uses any more.
func dropAll(uses []*use) (unused []*hold) {
	for _, u := range uses {
		u.uses = slices.DeleteFunc(u.uses, func(other *use) bool { return other == u })
		if u.drop() {
			unused = append(unused, u.hold)
		}
	}
	return unused
}

func (u *use) drop() (last bool) {
	u.refs--
	if u.refs > 0 {
		return false
	}
	if u.outer == nil {
		return true
	}
	if u.took {
		<-u.outer.turn
	}
	return u.outer.drop()
}

// liveOuter skips leases that ended before the call: background work may keep
// the values of a context long after its lock.
func liveOuter(ctx context.Context) *Lease {
	outer, _ := FromContext(ctx)
	for ; outer != nil; outer = outer.outer {
		outer.locker.mu.Lock()
		released := outer.released
		outer.locker.mu.Unlock()
		if !released {
			break
		}
	}
	return outer
}
