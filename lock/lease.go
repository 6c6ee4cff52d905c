package lock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/held"
)

// A Lease is a lock that is being held.
type Lease struct {
	locker *Locker
	config config
	keys   []string
	outer  *Lease  // the lease whose context this one was acquired with
	scoped bool    // by Do
	keeper *keeper // of the transaction that it was acquired in, if any
	uses   []*use
	token  *token
	ctx    context.Context
	cancel context.CancelCauseFunc
	since  time.Time

	endHold   func(error) // ends its span, if it has one
	maxHold   *time.Timer
	released  bool
	releasing bool // its owner has called Release
	// takenAway means that Close has released it, and its owner has yet to call Release.
	takenAway bool
	err       error // why it was lost
}

var errReleased = fmt.Errorf("%w: the lease has been released", ErrLost)

// FromContext returns the innermost lease of a context from [Locker.Do] or
// [Lease.Context].
func FromContext(ctx context.Context) (*Lease, bool) {
	v, ok := held.Value[*fenceView](ctx, held.LeaseKey{})
	return (*Lease)(v), ok
}

// Context returns the context to work under. It ends when the lease is released
// or lost; after a loss, context.Cause wraps [ErrLost].
func (l *Lease) Context() context.Context { return l.ctx }

// Expiry returns when another caller could have one of the context's keys if
// nothing were renewed from now on. It is in the past once one is known to be gone.
func (l *Lease) Expiry() (first time.Time) {
	for ; l != nil; l = l.outer {
		l.locker.mu.Lock()
		for _, u := range l.uses {
			t := u.sent.Add(u.ttl)
			if u.revoked || u.freed {
				t = u.sent
			}
			if first.IsZero() || t.Before(first) {
				first = t
			}
		}
		l.locker.mu.Unlock()
	}
	return first
}

// A token is shared by the holds that were acquired together, and by whoever
// re-enters them.
type token struct {
	last    *hold // acquired last, so all were held when it was granted
	since   time.Time
	drawing chan struct{}
	value   int64
}

// Token returns the lease's fencing token, which is above the token of every
// earlier holder of its keys. Send it with each write to a system outside the
// database, and have that system refuse a token below one it has seen.
func (l *Lease) Token(ctx context.Context) (int64, error) {
	if err := l.verify(); err != nil {
		return 0, err
	}
	t := l.token
	select {
	case t.drawing <- struct{}{}:
		defer func() { <-t.drawing }()
	case <-ctx.Done():
		return 0, l.explain(ctx.Err())
	}
	if t.value != 0 {
		return t.value, nil
	}
	var value int64
	err := t.last.call(ctx, func(ctx context.Context) (err error) {
		value, err = t.last.grant.Token(ctx)
		return err
	})
	if err == nil {
		// Still held after the draw, so any successor draws later.
		err = each(l.uses, func(u *use) error { return u.check(ctx) })
	}
	if err != nil {
		return 0, l.explain(err)
	}
	t.value = value
	return value, nil
}

// Release gives the lock up, even if ctx has already ended. It returns [ErrLost]
// if the lock was lost first. After any other error the lock is still freed
// within its TTL. Releasing again does nothing.
func (l *Lease) Release(ctx context.Context) error {
	if l.hearOfClose() {
		return l.loss()
	}
	if ctx.Done() == nil || ctx.Err() != nil || ctx == l.ctx {
		return l.release()
	}
	result := make(chan error, 1)
	l.locker.tasks.Go(func(context.Context) { result <- l.release() })
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	if l.ctx.Err() != nil && errors.Is(ctx.Err(), context.Canceled) {
		return <-result // ctx may have ended only because the lease's did
	}
	return ctx.Err()
}

func (l *Lease) hearOfClose() (takenAway bool) {
	l.locker.mu.Lock()
	defer l.locker.mu.Unlock()
	takenAway, l.takenAway, l.releasing = l.takenAway, false, true
	return takenAway
}

func (l *Lease) release() (err error) {
	locker := l.locker
	locker.mu.Lock()
	if l.released {
		locker.mu.Unlock()
		return nil
	}
	lost := l.verifyLocked()
	l.released = true
	l.cancel(nil)
	delete(locker.leases, l)
	if l.maxHold != nil {
		l.maxHold.Stop()
	}
	if end := l.endHold; end != nil {
		defer func() { end(err) }()
	}
	unused := dropAll(l.uses)
	locker.mu.Unlock()

	err = each(unused, (*hold).free)
	defer l.config.hooks.Settle()
	switch {
	case lost != nil:
		return lost
	case errors.Is(err, ErrLost):
		locker.mu.Lock()
		l.err = err
		locker.mu.Unlock()
		l.reportLoss(err)
	default:
		l.config.emit(Released, l.keys, l.since, err)
	}
	return err
}

// lose is called with the locker's mutex held.
func (l *Lease) lose(cause error) {
	if l.err != nil || l.released || l.cancel == nil { // nil until acquired
		return
	}
	l.err = cause
	l.cancel(cause)
	l.locker.tasks.Go(func(context.Context) { l.reportLoss(cause) })
}

func (l *Lease) reportLoss(cause error) {
	l.config.log().Warn("sqllock: lock lost", "keys", l.keys, "error", cause)
	l.config.emit(Lost, l.keys, l.since, cause)
}

func (l *Lease) loss() error {
	l.locker.mu.Lock()
	defer l.locker.mu.Unlock()
	return l.err
}

// explain prefers the loss to the cancellation that it caused.
func (l *Lease) explain(err error) error {
	if lost := l.verify(); lost != nil {
		return lost
	}
	return err
}

func (l *Lease) verify() error {
	l.locker.mu.Lock()
	defer l.locker.mu.Unlock()
	return l.verifyLocked()
}

// verifyLocked reads the clock itself: a process that has just been thawed runs
// on before its timers fire.
func (l *Lease) verifyLocked() error {
	if !l.released {
		now := time.Now()
		for _, u := range l.uses {
			u.expire(now)
		}
	}
	if l.err == nil && l.released {
		return errReleased
	}
	return l.err
}

// each calls fn on all the items at once and returns one error, a loss if any.
func each[T any](items []T, fn func(T) error) error {
	if len(items) == 1 {
		return fn(items[0])
	}
	errs := make([]error, len(items))
	var wg sync.WaitGroup
	for i, item := range items {
		wg.Go(func() { errs[i] = fn(item) })
	}
	wg.Wait()
	if i := slices.IndexFunc(errs, func(err error) bool { return errors.Is(err, ErrLost) }); i >= 0 {
		return errs[i]
	}
	return cmp.Or(errs...)
}
