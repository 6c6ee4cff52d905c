package lock

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/tracing"
)

// An attempt is one call on its way to a lease.
type attempt struct {
	locker *Locker
	config *config
	lease  *Lease
	ctx    context.Context
	cancel context.CancelCauseFunc
	start  time.Time

	waitLimit time.Duration  // the caller's, unless a transaction shortens it
	held      []driver.Grant // by the context and by this attempt so far
	last      *hold          // the newest that this attempt acquired
	with      driver.Grant   // one that will be released along with the next
	fullSince time.Time      // when it first asked since the driver last had room
	silences  int            // calls that the driver did not answer in time

	// These are set inside a transaction that sqllock began.
	keeper      *keeper
	beside      held.Transaction // instead of keeper, if the call is not to join it
	ahead       bool             // it takes a wanted key for a run that has yet to begin
	underTxlock bool             // the transaction has one on the key that it is now taking
	asking      []string         // the keys that it is taking for the transaction
	taken       []*use           // the transaction's uses of those that it has got
}

func (l *Locker) acquire(ctx context.Context, names []string, scoped bool, opts []Option) (*Lease, error) {
	lease := &Lease{locker: l, config: l.defaults, keys: names, outer: liveOuter(ctx), scoped: scoped}
	err := lease.config.apply(opts)
	if err != nil {
		return nil, err
	}
	a := &attempt{locker: l, config: &lease.config, lease: lease, start: time.Now(), waitLimit: lease.config.wait}
	waiting, endWait := lease.startSpan(ctx, tracing.LockWait)
	err = a.run(ctx, waiting)
	endWait(err)
	if err != nil {
		if errors.Is(err, ErrBusy) {
			err = fmt.Errorf("%w: %s", err, keys.Describe(names))
		}
		a.config.emit(Failed, names, a.start, err)
		a.config.hooks.Settle()
		return nil, err
	}
	lease.beginHold()
	a.config.emit(Acquired, names, a.start, nil)
	if !scoped { // Do waits for its hooks once it has released the lock
		a.config.hooks.Settle()
	}
	return lease, nil
}

// run waits under waiting, and gives the lease the values of ctx.
func (a *attempt) run(ctx, waiting context.Context) error {
	l, lease := a.locker, a.lease
	encoded, err := keys.EncodeAll(a.config.namespace, lease.keys)
	if err != nil {
		return err
	}
	a.ctx, a.cancel = context.WithCancelCause(waiting)
	defer a.cancel(nil)
	tx, err := a.transaction(encoded)
	if err != nil {
		return err
	}
	if tx != nil { // no wait outlasts the rollback
		defer context.AfterFunc(tx.RolledBack(), func() { a.cancel(context.Cause(tx.RolledBack())) })()
		a.held = tx.Grants()
	}

	l.mu.Lock()
	if l.closed {
		l.mu.Unlock()
		return ErrClosed
	}
	l.attempts[a] = struct{}{}
	for outer := lease.outer; outer != nil; outer = outer.outer {
		for _, u := range outer.uses {
			a.held = append(a.held, u.grant)
		}
	}
	a.findKeeper(tx)
	l.mu.Unlock()

	for _, key := range encoded {
		err = a.ctx.Err()
		if err == nil {
			err = a.add(key)
		}
		if err != nil {
			break
		}
	}

	gotAll := err == nil
	if gotAll && a.keeper != nil {
		err = a.guardTransaction()
	}

	l.mu.Lock()
	if gotAll {
		a.shareToken()
	}
	if err == nil {
		err = a.complete(ctx)
	}
	if tx != nil && errors.Is(err, context.Canceled) && waiting.Err() == nil {
		err = context.Cause(a.ctx)
	}
	unused := a.leaveTransaction(gotAll)
	if err != nil {
		if l.closed {
			err = ErrClosed
		}
		unused = append(unused, dropAll(lease.uses)...)
	}
	delete(l.attempts, a)
	l.finishIfIdle()
	l.mu.Unlock()
	_ = each(unused, (*hold).free)
	return err
}

func (a *attempt) add(key string) error {
	take := a.reenterOrTake
	if a.keeper != nil {
		take = a.takeForTransaction
	} else if a.beside != nil {
		take = a.takeBeside
	}
	u, err := take(key)
	if err == nil {
		a.lease.uses = append(a.lease.uses, u)
	}
	return err
}

// complete makes the lease live. It is called with the mutex held.
func (a *attempt) complete(ctx context.Context) error {
	l, lease := a.locker, a.lease
	if err := a.ctx.Err(); err != nil {
		return err
	}
	for _, u := range lease.uses {
		u.expire(lease.since)
		if u.err != nil {
			return u.err
		}
	}

	if !lease.scoped {
		ctx = context.WithoutCancel(ctx)
	}
	lease.ctx, lease.cancel = context.WithCancelCause(context.WithValue(ctx, held.LeaseKey{}, (*fenceView)(lease)))
	l.leases[lease] = struct{}{}
	if limit := a.config.maxHold; limit > 0 {
		lease.maxHold = time.AfterFunc(limit, func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			for _, u := range lease.uses {
				if !lease.released {
					u.lose(fmt.Errorf("%w: held for its maximum of %v", ErrLost, limit))
				}
			}
		})
	}
	return nil
}

// shareToken gives new holds a token of their own. A lease that only re-enters
// takes the newest of its holds' tokens, which dates from when all were held.
func (a *attempt) shareToken() {
	lease := a.lease
	lease.since = time.Now()
	if a.last != nil {
		lease.token = &token{last: a.last, since: lease.since, drawing: make(chan struct{}, 1)}
	}
	for _, u := range lease.uses {
		if u.token == nil {
			u.token = lease.token
		} else if lease.token == nil || u.token.since.After(lease.token.since) {
			lease.token = u.token
		}
	}
}

func (a *attempt) mode() mode {
	switch {
	case a.config.shared:
		return shared
	case a.config.permits > 0:
		return permit
	}
	return exclusive
}

// remaining is how much of the wait is left, and at most limit.
func (a *attempt) remaining(limit time.Duration) time.Duration {
	if a.waitLimit == forever {
		return limit
	}
	return max(min(a.waitLimit-time.Since(a.start), limit), 0)
}

// timeout fires extra after the wait is over, and never if it has no end.
func (a *attempt) timeout(extra time.Duration) <-chan time.Time {
	if a.waitLimit == forever {
		return nil
	}
	return time.After(a.remaining(100*365*24*time.Hour) + extra)
}

// grace is how long past the end of the wait the store may take to answer.
func (a *attempt) grace() time.Duration {
	if a.waitLimit == 0 {
		return 10 * time.Second
	}
	return 2 * time.Second
}
