package lock

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/lock/driver"
)

// A keeper is one transaction's locks on one locker. The locker's mutex guards it.
type keeper struct {
	locker *Locker
	tx     held.Transaction
	owner  *Lease                   // of the kept uses; it is never given to a caller
	kept   map[string]*use          // by key
	asking map[string]chan struct{} // closed when the call that is taking the key is over
	newest map[time.Duration]*hold  // of each TTL; holds of one TTL can share a connection
	ending bool
}

// keep is called with the mutex held, as are forget, companion and loseUsers.
func (k *keeper) keep(u *use) {
	k.kept[u.key] = u
	if u.outer == nil {
		k.newest[u.ttl] = u.hold
	}
}

func (k *keeper) forget(u *use) {
	delete(k.kept, u.key)
	clear(k.newest)
	for _, other := range k.kept {
		k.keep(other)
	}
}

// companion returns a grant whose connection a new one of that TTL may share, or nil.
func (k *keeper) companion(ttl time.Duration) driver.Grant {
	if h := k.newest[ttl]; h != nil && !k.ending {
		return h.grant
	}
	return nil
}

func (k *keeper) Grants() (grants []driver.Grant) {
	k.locker.mu.Lock()
	defer k.locker.mu.Unlock()
	for ttl := range k.newest {
		if g := k.companion(ttl); g != nil {
			grants = append(grants, g)
		}
	}
	return grants
}

var (
	errTransactionEnded = fmt.Errorf("%w: a lock taken inside a transaction on SQLite, or under a txlock on its key, ends with the transaction", ErrLost)
	errRolledBack       = fmt.Errorf("%w: the transaction that it was taken in was rolled back", ErrLost)
)

// loseUsers tells the callers who still use a hold that cannot outlast the transaction.
func loseUsers(uses []*use, committed bool) {
	for _, u := range uses {
		switch {
		case u.refs == 1 || u.outer != nil: // nobody uses it, or it is a lease from outside
		case u.inTransaction:
			u.lose(errTransactionEnded)
		case !committed:
			u.lose(errRolledBack)
		}
	}
}

// Begun lets SQLite's write lock, which stops renewal, stand in for the leases that
// were taken before it.
func (k *keeper) Begun(ctx context.Context) {
	l := k.locker
	if client, ok := l.client.(held.RowStore); !ok || !client.BlockedBy(ctx) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, u := range k.kept {
		u.expire(time.Now())
		if u.outer == nil && u.err == nil {
			u.inTransaction = true
			delete(l.live, u.hold)
		}
	}
}

func (k *keeper) Ending() (lost error) {
	k.locker.mu.Lock()
	defer k.locker.mu.Unlock()
	k.ending = true
	uses := slices.Collect(maps.Values(k.kept))
	for _, u := range uses {
		u.expire(time.Now())
		if u.err != nil && u.place.mode != permit {
			lost = u.err
		}
	}
	loseUsers(uses, true)
	return lost
}

func (k *keeper) Ended(committed bool) {
	l := k.locker
	l.mu.Lock()
	k.ending = true
	uses := slices.Collect(maps.Values(k.kept))
	loseUsers(uses, committed)
	unused := dropAll(uses)
	clear(k.kept)
	delete(l.keepers, k.tx)
	l.mu.Unlock()
	_ = each(unused, (*hold).free) // a failure is logged, and takes nothing from the commit
}
