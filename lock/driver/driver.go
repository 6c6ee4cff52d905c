// Package driver is the contract between a [lock.Locker] and a store.
//
// A driver grants one key at a time. Waiting, the renewal schedule, the loss
// signal, re-entry, permits and several keys are the locker's work. Check a
// new driver with package drivertest.
//
// [lock.Locker]: https://pkg.go.dev/github.com/sqllock/sqllock/lock#Locker
package driver

import (
	"context"
	"errors"
	"time"
)

// The errors a driver reports, each wrapped around its cause.
var (
	// ErrBusy means that someone else holds the key, and nothing else.
	ErrBusy = errors.New("sqllock: lock is busy")
	// ErrLost means that the grant is gone, or may be, for good.
	ErrLost = errors.New("sqllock: lock was lost")
	// ErrUnsupported means that the request cannot be served safely here.
	ErrUnsupported = errors.New("sqllock: unsupported")
	// ErrUnavailable means that the store did not answer.
	ErrUnavailable = errors.New("sqllock: database unavailable")
	// ErrFull means that there is no room for another lock until one is released.
	ErrFull = errors.New("sqllock: no room for another lock")
)

// A Driver is a configured strategy. Any number of lockers may share one.
type Driver interface {
	// Open returns a client for one locker. It does not wait for the store.
	Open() (Client, error)
}

// A Client acquires keys. It and its grants are safe for concurrent use.
// Every context they are given has a deadline, except that of Close.
type Client interface {
	// Acquire grants the key for at least r.TTL from the start of the call.
	// After an error it leaves nothing held, or nothing for longer than r.TTL.
	Acquire(ctx context.Context, r Request) (Grant, error)
	// Close frees the client's resources, once its grants have been released.
	Close(ctx context.Context) error
}

// MaxKeyLen is the longest key a driver sees: a user's key with its namespace.
const MaxKeyLen = 2400

// A Request asks for one key.
type Request struct {
	Key    string // bytes, compared exactly
	ID     string // random ASCII letters and digits, new for each request
	Shared bool
	TTL    time.Duration

	// Wait is how long the driver may wait for a release. It may report
	// ErrBusy sooner, and the locker then polls.
	Wait time.Duration

	// With is a grant that will be released along with this one, or nil.
	// A driver that spends a connection on each grant lets the two share it.
	With Grant
	// Held lists the grants that stay held until this request is answered,
	// so that a driver can refuse to wait for a connection that they occupy.
	Held []Grant
	// Queued orders the requests that wait for room, such as a connection. A
	// driver may wait a second for room before it reports ErrFull, and the locker
	// then asks again with the same time.
	Queued time.Time
	// Hurried means that the caller will not wait for ever. It should get room ahead of
	// the others, unless they have been waiting for some time.
	Hurried bool
}

// A Grant is one successful request. Its methods report ErrLost when it is no
// longer held, and then change nothing. Cancelling a call never ends a grant.
type Grant interface {
	// Check confirms with the store that the grant is held.
	Check(ctx context.Context) error
	// Renew keeps the grant for at least its TTL from the start of the call.
	Renew(ctx context.Context) error
	// Token returns a number above every token drawn, for any key, before
	// this grant was made. The locker checks the grant afterwards.
	Token(ctx context.Context) (int64, error)
	// Release gives the key up. It is repeated only after ErrUnavailable.
	Release(ctx context.Context) error
}

// A Grouped grant is renewed in one call with the others of its group.
type Grouped interface {
	// Group returns a comparable value.
	Group() Group
}

// A Group renews many grants at once.
type Group interface {
	// RenewAll returns what Renew would have for each grant, in order.
	RenewAll(ctx context.Context, grants []Grant) []error
}

// A Volatile grant lives in a session, which the server may drop before the
// TTL is up. A release that is not confirmed therefore counts as a loss. It is
// not repeated: the driver sees it through, or ends the session.
type Volatile interface {
	// Heartbeat is the longest time to leave between renewals.
	Heartbeat() time.Duration
}

// A Passable grant can go to the locker's next caller in one step, where a release
// and an acquire would take two.
type Passable interface {
	// Pass is Release, but may return a new grant of the key, to id and for the
	// same TTL. It does so only briefly on end, as other lockers may be waiting.
	// With an error it returns no grant, and cleans up any that it may have made.
	// After ErrUnavailable, Release is called.
	Pass(ctx context.Context, id string) (Grant, error)
}

// A Queue is a Client that keeps tickets: notes of who is waiting. They exclude
// nobody. The locker makes fair locks of them, and holds readers back for a writer.
type Queue interface {
	// Enqueue puts a ticket at the back of the key's queue. It stays there until
	// it is released, or is not renewed for r.TTL.
	Enqueue(ctx context.Context, r Request) (Grant, error)
	// Tickets lists the key's queue, the first to arrive first.
	Tickets(ctx context.Context, key string) ([]Ticket, error)
}

// A Ticket is the ID and the mode of a request to Enqueue.
type Ticket struct {
	ID     string
	Shared bool
}

// A Brief driver may harm its store when a lock is held for days.
type Brief interface {
	// HoldLong returns nil, or ErrUnsupported with the harm and what to use instead.
	HoldLong() error
}

// A Diagnoser is a Client that can suggest why its store does not answer. The
// locker adds that to the error of a lease that it could not renew.
type Diagnoser interface {
	// WhySilent returns a likely cause, or nothing. It must not block.
	WhySilent() string
}

// A Turns is a Queue that can say whose turn it is without listing every ticket,
// so that a waiter costs the same however many there are.
type Turns interface {
	Queue
	// Contested reports whether a ticket is in the way of a new request. A reader
	// yields only to writers.
	Contested(ctx context.Context, key string, shared bool) (bool, error)
	// AwaitTurn returns once no earlier ticket is in the way of one from Enqueue,
	// and reports whether any was. It returns ErrBusy after about d or sooner, and
	// ErrLost if the ticket is gone.
	AwaitTurn(ctx context.Context, ticket Grant, d time.Duration) (waited bool, err error)
	// CanWake reports whether a release wakes the caller that has waited longest.
	// If not, the locker uses tickets to keep waiters from starving.
	CanWake() bool
}

// A Finder is a Client that can look at many keys at once. The locker uses it to
// wait for one of many permits.
type Finder interface {
	// FindFree returns the index of a key that may be free, or ErrBusy if none is.
	FindFree(ctx context.Context, keys []string) (int, error)
}
