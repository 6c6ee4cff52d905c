package lock

// A lock taken inside a transaction that sqllock began belongs to that transaction.
// The caller only re-enters it, so it outlasts the call, and the next holder sees
// the commit. The transaction is guarded too, in case the lease is lost first. How
// long it waits, and what it does then, is for package txn to say.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/hooks"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/tracing"
)

var errSecondWriter = fmt.Errorf("%w: SQLite has one writer, and that is the transaction which this call is inside; take the lease with that one's context", ErrUnsupported)

// transaction returns the one that the call joins, or nil.
func (a *attempt) transaction(encoded []string) (held.Transaction, error) {
	tx, outside := held.TransactionOf(a.ctx)
	usersKey := func(key string) bool { return !strings.HasPrefix(key, keys.Reserved) }
	if tx == nil || !slices.ContainsFunc(a.lease.keys, usersKey) {
		return nil, nil
	}
	joinable, err := tx.Joinable(a.ctx)
	if outside {
		return nil, a.stayOutside(tx, joinable, encoded)
	}
	if !joinable {
		return nil, err // after a commit, background work holds an ordinary lease
	}
	if a.config.wait == forever && !a.ahead {
		tx.Want(a.wants(encoded))
	}
	return tx, nil
}

// stayOutside is for a call with a context from sqllock.Outside.
func (a *attempt) stayOutside(tx held.Transaction, open bool, encoded []string) error {
	if a.writerIsOpen() {
		return errSecondWriter
	}
	for _, name := range encoded {
		tx.Avoid(name)
	}
	if open && a.waitLimit == forever {
		a.beside = tx
	}
	return nil
}

// takeBeside waits for one TTL, as the transaction may be waiting for this call, and for
// longer only if that has ended.
func (a *attempt) takeBeside(key string) (*use, error) {
	a.waitLimit = time.Since(a.start) + a.config.ttl
	u, err := a.reenterOrTake(key)
	a.waitLimit = forever
	if open, _ := a.beside.Joinable(a.ctx); open || !errors.Is(err, ErrBusy) {
		return u, err
	}
	return a.reenterOrTake(key)
}

func (a *attempt) wants(encoded []string) []held.Want {
	l, c := a.locker, *a.config
	c.hooks, c.maxHold = hooks.List[Event]{}, 0 // those are for the call that enters it
	_, stored := l.client.(held.RowStore)
	wants := make([]held.Want, len(encoded))
	for i, name := range encoded {
		wants[i] = held.Want{Name: name, TTL: c.ttl, Exclusive: a.mode() == exclusive, Stored: stored, Locker: l}
		wants[i].Take = func(ctx context.Context, limit time.Duration) (held.Key, error) {
			return l.takeAhead(ctx, c, name, limit)
		}
	}
	return wants
}

// takeAhead is held.Want.Take.
func (l *Locker) takeAhead(ctx context.Context, c config, name string, limit time.Duration) (held.Key, error) {
	_, key := keys.Decode(name)
	lease := &Lease{locker: l, config: c, keys: []string{key}, outer: liveOuter(ctx), scoped: true}
	a := &attempt{locker: l, config: &lease.config, lease: lease, start: time.Now(), waitLimit: limit, ahead: true}
	waiting, endWait := lease.startSpan(ctx, tracing.LockWait)
	err := a.run(ctx, waiting)
	endWait(err)
	if errors.Is(err, ErrBusy) {
		return held.Key{}, fmt.Errorf("%w: %s", err, keys.Describe(lease.keys))
	} else if err != nil {
		return held.Key{}, err
	}
	if a.keeper == nil { // the transaction has committed meanwhile
		return held.Key{}, lease.release()
	}
	return a.keptKeys()[0], lease.release()
}

// findKeeper sets a.keeper, unless tx is nil or has just ended. The mutex is held.
func (a *attempt) findKeeper(tx held.Transaction) {
	if tx == nil {
		return
	}
	l := a.locker
	k := l.keepers[tx]
	if k == nil {
		k = &keeper{locker: l, tx: tx, owner: &Lease{locker: l}, kept: map[string]*use{},
			asking: map[string]chan struct{}{}, newest: map[time.Duration]*hold{}}
		if tx.Enlist(k) {
			l.keepers[tx] = k
		} else {
			k.ending = true
		}
	}
	a.keeper, a.lease.keeper = k, k
	if with := k.companion(a.config.ttl); with != nil && a.keeps() {
		a.with = with
	}
}

// keeps reports whether the transaction is to keep the call's keys. A permit excludes
// nobody, so it is kept only where it cannot be given back sooner.
func (a *attempt) keeps() bool {
	return a.mode() != permit || a.ahead || a.underTxlock || a.writerIsOpen()
}

func (a *attempt) writerIsOpen() bool {
	client, ok := a.locker.client.(held.RowStore)
	return ok && client.BlockedBy(a.ctx)
}

func (a *attempt) blockedByTransaction() bool {
	return a.keeper != nil && (a.underTxlock || a.writerIsOpen())
}

// takeForTransaction re-enters the transaction's hold on key, taking it first if
// need be. Calls for one key go one at a time: a second that waited at the gate
// would wait for its own transaction.
func (a *attempt) takeForTransaction(key string) (*use, error) {
	client, inRows := a.locker.client.(held.RowStore)
	a.underTxlock = inRows && !a.ahead && client.UnderTxlock(a.ctx, key)
	l, k, keeps := a.locker, a.keeper, a.keeps()
	l.mu.Lock()
	if outer := a.enclosing(key); outer != nil && outer.lease.keeper == k {
		return a.nest(outer)
	}
	if !keeps {
		if kept := k.kept[key]; kept != nil && kept.refs == 1 && kept.place.mode != shared {
			return a.nest(kept)
		}
		l.mu.Unlock()
		return a.await(key)
	}
	for over := k.asking[key]; over != nil; over = k.asking[key] {
		l.mu.Unlock()
		select {
		case <-over:
		case <-a.timeout(0):
			return nil, ErrBusy
		case <-a.ctx.Done():
			return nil, a.ctx.Err()
		}
		l.mu.Lock()
	}
	var read []*hold
	if kept := k.kept[key]; kept != nil && kept.place.mode != exclusive && a.mode() != kept.place.mode && kept.refs == 1 {
		read = a.stopKeeping(kept) // its call has returned, and its guard still keeps writers' transactions out
	} else if kept != nil {
		return a.nest(kept)
	}
	k.asking[key], a.asking = make(chan struct{}), append(a.asking, key)
	l.mu.Unlock()
	_ = each(read, (*hold).free)

	u, err := a.await(key)
	if err != nil {
		return nil, err
	}
	l.mu.Lock()
	u.lease, a.taken = k.owner, append(a.taken, u)
	return a.nest(u)
}

// stopKeeping is called with the mutex held, and returns the hold to free.
func (a *attempt) stopKeeping(u *use) []*hold {
	k := a.keeper
	k.forget(u)
	if a.last == nil {
		a.with = k.companion(a.config.ttl)
	}
	return dropAll([]*use{u})
}

// await has the transaction limit a wait that the caller left open.
func (a *attempt) await(key string) (u *use, err error) {
	if a.config.wait != forever || a.ahead {
		return a.reenterOrTake(key)
	}
	whole := a.ctx
	defer func() { a.ctx, a.waitLimit = whole, forever }()
	err = a.keeper.tx.Await(whole, key, a.config.ttl, func(ctx context.Context, limit time.Duration) (err error) {
		a.ctx, a.waitLimit = ctx, limit
		if limit != forever {
			a.waitLimit += time.Since(a.start)
		}
		u, err = a.reenterOrTake(key)
		return err
	})
	return u, err
}

// takeInTransaction skips the gate and never waits: whoever is there, or holds the
// key, cannot move until this transaction gives up its txlock, or SQLite's write lock.
func (a *attempt) takeInTransaction(key string) (*use, error) {
	l := a.locker
	for slot := range max(a.config.permits, 1) {
		h, err := a.grant(a.request(keys.Slot(key, slot)), l.client.(held.RowStore).AcquireIn)
		if errors.Is(err, ErrBusy) {
			continue
		} else if err != nil {
			return nil, err
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		h.inTransaction = true
		return a.adopt(h, &place{key: key, mode: a.mode()}), nil
	}
	return nil, ErrBusy
}

// keptKeys returns the call's keys as the transaction holds them, which outlasts the call.
func (a *attempt) keptKeys() []held.Key {
	kept := make([]held.Key, len(a.lease.uses))
	for i, u := range a.lease.uses {
		for u.lease != a.keeper.owner && u.outer != nil {
			u = u.outer
		}
		kept[i] = u.heldKey()
	}
	return kept
}

func (a *attempt) guardTransaction() error {
	if a.mode() == permit || a.ahead {
		return nil
	}
	var deadline time.Time
	if a.config.wait != forever {
		deadline = time.Now().Add(a.remaining(24 * time.Hour))
	}
	return a.keeper.tx.Guard(a.ctx, a.keptKeys(), deadline)
}

// leaveTransaction hands the new holds to the transaction if the call got them all.
// A guard that then failed may have locked some of their rows, and a transaction
// that had those without their leases would be ended as a former holder's. It is
// called with the mutex held, and returns the holds to free.
func (a *attempt) leaveTransaction(gotAll bool) (unused []*hold) {
	k := a.keeper
	for _, key := range a.asking {
		close(k.asking[key])
		delete(k.asking, key)
	}
	if k == nil {
		return nil
	}
	if !gotAll || k.ending {
		loseUsers(a.taken, true)
		return dropAll(a.taken)
	}
	for _, u := range a.taken {
		k.keep(u)
	}
	return nil
}
