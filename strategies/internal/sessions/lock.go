package sessions

import (
	"context"
	"sync/atomic"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

// A Lock is an advisory lock that has been granted.
type Lock struct {
	session *session
	name    keys.Advisory
	shared  bool
	held    atomic.Bool
	refusal error  // set by the batch that asked for it
	cleanUp func() // after release
}

func (l *Lock) markHeld() {
	l.held.Store(true)
	l.session.manager.granted.Add(1)
}

// end undoes newLock and the session's reference.
func (l *Lock) end() {
	l.session.manager.uncount()
	l.session.leave()
}

// Pin returns the connection that the lock occupies.
func (l *Lock) Pin() *store.Pin { return l.session.pin }

// Check confirms that the session lives, which also renews all its locks.
func (l *Lock) Check(ctx context.Context) error { return l.session.ops.Do(ctx, op{confirm, l}) }

// Release unlocks, even if ctx ends first.
func (l *Lock) Release(ctx context.Context) error {
	if !l.held.Swap(false) {
		return driver.ErrLost
	}
	l.session.manager.granted.Add(-1)
	if l.cleanUp != nil {
		defer l.cleanUp()
	}
	return l.session.ops.Do(ctx, op{release, l})
}

// Discard releases in the background.
func (l *Lock) Discard() {
	l.session.manager.tasks.Go(func(ctx context.Context) { _ = l.Release(ctx) })
}

// Renew renews locks of one session with one statement.
func Renew(ctx context.Context, locks []*Lock) []error {
	err := locks[0].session.ping(ctx)
	errs := make([]error, len(locks))
	for i, l := range locks {
		errs[i] = err
		if !l.held.Load() {
			errs[i] = driver.ErrLost
		}
	}
	return errs
}

// ping confirms that the session lives, whichever of its locks are still held.
func (s *session) ping(ctx context.Context) error {
	witness := &Lock{session: s}
	witness.held.Store(true)
	return witness.Check(ctx)
}
