package held

import (
	"context"
	"time"

	"github.com/sqllock/sqllock/lock/driver"
)

// Forever is the limit of a wait that only its context ends.
const Forever time.Duration = -1

// ScopeKey is where a context keeps its innermost [Scope].
type ScopeKey struct{}

// A Scope is a context's place in a transaction that sqllock began.
type Scope interface {
	// Transaction also reports whether the context is from sqllock.Outside. Its calls
	// then do not join the transaction, which still waits for them.
	Transaction() (tx Transaction, outside bool)
}

// TransactionOf returns the innermost transaction around ctx, or nil.
func TransactionOf(ctx context.Context) (tx Transaction, outside bool) {
	if scope, ok := Value[Scope](ctx, ScopeKey{}); ok {
		return scope.Transaction()
	}
	return nil, false
}

// A Transaction is one run of a transaction that sqllock began, as a locker sees it.
type Transaction interface {
	// Joinable reports false after a commit, and an error after a rollback.
	Joinable(ctx context.Context) (bool, error)
	// RolledBack ends when the transaction can no longer commit. Its cause is the
	// error for the calls that have joined.
	RolledBack() context.Context
	// Enlist adds a keeper. It reports false if the transaction is already ending.
	Enlist(Keeper) bool
	// Grants lists those of all its keepers.
	Grants() []driver.Grant
	// Want has the next run, if there is one, take these leases before it begins.
	Want([]Want)
	// Avoid keeps the next run from taking a key before it begins, as it would then be in
	// the way of work that is done outside the transaction.
	Avoid(name string)
	// Await calls take, which waits for a lease up to the limit that it is given. If
	// the transaction gives up on the key, it has lost a race and is rolled back.
	Await(ctx context.Context, key string, ttl time.Duration, take func(context.Context, time.Duration) error) error
	// Guard does what fence.Guard does, unless the transaction has committed. With a
	// deadline, it returns driver.ErrBusy once that has passed.
	Guard(ctx context.Context, keys []Key, deadline time.Time) error
}

// A Want is a lease that a run has asked for.
type Want struct {
	Name      string
	TTL       time.Duration
	Exclusive bool
	// Stored means that it is a row, which a txlock on its key also locks.
	Stored bool
	Locker Taker
	// Take gets it for the transaction of ctx, which has yet to begin, and keeps it
	// until that ends. It returns driver.ErrBusy after limit.
	Take func(ctx context.Context, limit time.Duration) (Key, error)
}

// A Taker is a lock.Locker. It tells the leases of two lockers on one key apart.
type Taker interface{ Driver() driver.Driver }

// A Resource is something that stays open for as long as it has users.
type Resource interface {
	Open() (leave func(context.Context))
}

// WhileOpen makes a locker a user of r until the locker is closed. Package lock sets it.
var WhileOpen func(locker Taker, r Resource)

// Wants returns the exclusive lease on a key, with a locker's defaults. Package lock sets it.
var Wants func(locker Taker, name string) []Want

// A Keeper holds leases until a transaction has ended.
type Keeper interface {
	// Grants lists one grant for each TTL, which stands for the connection that such leases share.
	Grants() []driver.Grant
	// Begun is called once the leases from Want.Take guard the transaction of ctx.
	Begun(ctx context.Context)
	// Ending is called before the commit. It reports a lost lease.
	Ending() error
	// Ended is called after the commit or the rollback.
	Ended(committed bool)
}

// A RowStore is a driver's client whose leases are rows, which the caller's own
// transaction can keep it from writing.
type RowStore interface {
	// BlockedBy reports whether a transaction of ours around ctx is SQLite's one writer.
	BlockedBy(ctx context.Context) bool
	// UnderTxlock reports whether one has a txlock on key.
	UnderTxlock(ctx context.Context, key string) bool
	// AcquireIn follows either, and grants a free key for as long as that transaction lasts.
	AcquireIn(ctx context.Context, r driver.Request) (driver.Grant, error)
}
