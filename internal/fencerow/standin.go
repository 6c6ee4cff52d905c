package fencerow

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/leases"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/strategies/uniquekey"
)

const (
	// standInTTL is short, as a dead process's stand-in keeps leases out, whatever their own TTL.
	// A live one that is lost only makes its txlock wait again.
	standInTTL = 2 * time.Second
	// fullPoolWait is how long a transaction waits for a lease while its pool is full.
	fullPoolWait = pause.Slow
)

// ErrCircle ends the wait of a txlock whose caller holds another key. It is an ErrBusy.
var ErrCircle = fmt.Errorf("%w for a whole TTL", ErrLeased)

// endCircle gives up a wait for name once one holder has kept it waiting for ttl. A key
// that changes hands is in no circle, however long it is busy.
func endCircle(waiting context.Context, s *store.Store, name, held string, ttl time.Duration, giveUp func(error)) {
	for age := time.Duration(0); age < ttl; age = leases.AgeOf(waiting, s, name) {
		if pause.For(waiting, ttl-age) != nil {
			return
		}
	}
	giveUp(fmt.Errorf("%w: the txlock on %s waited while its caller held %s, which that lease's holder may be waiting for",
		ErrCircle, keys.Quote(name), keys.Quote(held)))
}

var errFullPool = fmt.Errorf("%w, whose holder may need a connection of this full pool", ErrLeased)

// A StandIn is a lease that holds a key for a txlock. By waiting as a lease, a txlock
// takes its turn among them, holds new readers back and is woken by a release.
type StandIn struct {
	store  *store.Store
	key    held.Key
	locker *lock.Locker
	unlock func()
}

// AwaitStandIn returns ErrLeased after limit, which may be held.Forever.
func AwaitStandIn(ctx context.Context, s *store.Store, name string, limit time.Duration) (*StandIn, error) {
	// The lease belongs to no lease or transaction of the caller's.
	waiting, giveUp := context.WithCancelCause(context.Background())
	defer giveUp(nil)
	defer context.AfterFunc(ctx, func() { giveUp(context.Cause(ctx)) })()
	if other, ok := usersLease(ctx); ok {
		go endCircle(waiting, s, name, other.Name, other.TTL, giveUp)
	}

	in := &StandIn{store: s}
	err := in.take(waiting, name, limit)
	if err == nil {
		return in, nil
	}
	in.Close()
	switch cause := context.Cause(waiting); {
	case errors.Is(cause, ErrLeased):
		return nil, cause
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case errors.Is(err, driver.ErrBusy):
		return nil, ErrLeased
	}
	return nil, err
}

func usersLease(ctx context.Context) (held.Key, bool) {
	for _, k := range held.KeysOf(ctx) {
		if _, key := keys.Decode(k.Name); !strings.HasPrefix(key, keys.Reserved) && k.Verify() == nil {
			return k, true
		}
	}
	return held.Key{}, false
}

// take lets one caller in the process at a time have a locker for the key.
func (in *StandIn) take(ctx context.Context, name string, limit time.Duration) (err error) {
	namespace, key := keys.Decode(name)
	start, queueing := time.Now(), ctx
	if limit != held.Forever {
		var cancel context.CancelFunc
		queueing, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	turn := store.FenceRow{Schema: in.store.Options().Schema, Key: entryOf(name)}
	if in.unlock, err = in.store.Queues().Rows.Lock(queueing, turn); err != nil {
		return driver.ErrBusy
	}

	quiet := in.store.ToStandIn()
	in.locker, err = lock.New(uniquekey.New(store.Wrap[sqldb.DB](quiet)),
		lock.WithNamespace(namespace), lock.WithTTL(standInTTL), lock.WithLogger(quiet.Logger()))
	if err != nil {
		return err
	}
	var wait []lock.Option
	if limit != held.Forever {
		wait = append(wait, lock.WithWait(max(limit-time.Since(start), 0).Truncate(time.Millisecond)))
	}
	lease, err := in.locker.Acquire(ctx, key, wait...)
	if err == nil {
		in.key = held.Innermost(lease.Context())
	}
	return err
}

// HandOver leaves the key reserved, for a txlock that is about to take it, and closes in.
func (in *StandIn) HandOver(ctx context.Context) error {
	defer in.Close()
	if err := leases.HandOver(ctx, in.store, in.key.Name, in.key.ID); !store.Is(err, store.LockTimeout) {
		return err
	}
	return nil // the txlock may have to wait again
}

// Close gives up all that the wait took. It may be called again.
func (in *StandIn) Close() {
	if in.locker != nil {
		_ = in.locker.Close(context.Background())
	}
	if in.unlock != nil {
		in.unlock()
	}
	in.locker, in.unlock = nil, nil
}

// outwait waits for a lease with the transaction open, and leaves the key reserved.
func (t Tx) outwait(ctx context.Context, name string) error {
	limit := held.Forever
	if !t.Deadline.IsZero() {
		limit = max(time.Until(t.Deadline), 0)
	}
	waiting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	if other, ok := t.seized.besides(name); ok {
		go endCircle(waiting, t.Store, name, other, held.DefaultTTL, giveUp)
	}
	go func() {
		for free := time.Now(); limit != 0 && pause.For(waiting, fullPoolWait/20) == nil; {
			if !t.Store.PoolIsFull() {
				free = time.Now()
			} else if time.Since(free) >= fullPoolWait {
				giveUp(errFullPool)
			}
		}
	}()
	in, err := AwaitStandIn(waiting, t.Store, name, limit)
	if err != nil {
		return err
	}
	return in.HandOver(ctx)
}
