package lock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/background"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/lock/driver"
)

// Errors come wrapped around their cause; test for them with errors.Is.
var (
	// ErrBusy means that another caller holds the key. No other failure is reported as ErrBusy.
	ErrBusy = driver.ErrBusy
	// ErrLost means that the lock ended before the work did. Some of the work
	// may have taken effect.
	ErrLost = driver.ErrLost
	// ErrUnsupported means that the request cannot be served safely here.
	ErrUnsupported = driver.ErrUnsupported
	// ErrUnavailable means that the database did not answer.
	ErrUnavailable = driver.ErrUnavailable
	// ErrFull means that the strategy already holds as many locks as it can.
	ErrFull = driver.ErrFull
	// ErrInvalidKey means that a key is empty or longer than 1,024 bytes, or that
	// a call has no keys or more than [MaxKeys].
	ErrInvalidKey = keys.ErrInvalid
	// ErrClosed means that the locker has been closed.
	ErrClosed = errors.New("sqllock: locker is closed")
)

// A Locker takes locks. It is safe for concurrent use, and a program needs one.
type Locker struct {
	driver   driver.Driver
	client   driver.Client
	queue    driver.Queue // the client, if it is one
	turns    driver.Turns // likewise
	defaults config
	tasks    *background.Group
	done     chan struct{} // closed when Close has freed everything

	// mu guards these and the changing fields of every lease, hold and gate.
	// It is never held across a call to the driver.
	mu       sync.Mutex
	attempts map[*attempt]struct{}
	leases   map[*Lease]struct{}
	live     map[*hold]struct{} // being renewed
	unfreed  int                // holds, live or not, that the driver has not been given back
	gates    map[string]*gate
	tickets  map[string]*ticket // by id
	keepers  map[held.Transaction]*keeper
	using    map[held.Resource]func(context.Context) // each with the call that leaves it
	recent   contention
	streaks  streaks
	sweeper  *time.Timer
	sweepAt  time.Time // zero when no sweep is due
	closed   bool
	finished bool
}

// New returns a locker. The options are the defaults for each of its calls.
func New(d driver.Driver, opts ...Option) (*Locker, error) {
	if d == nil {
		return nil, errors.New("sqllock: lock.New needs a driver")
	}
	defaults := defaultConfig
	if err := defaults.apply(opts); err != nil {
		return nil, err
	}
	if defaults.shared || defaults.permits > 0 {
		return nil, errors.New("sqllock: Shared and WithPermits belong on a call; as defaults they would weaken every lock")
	}
	defaults.hooks.Share()
	client, err := d.Open()
	if err != nil {
		return nil, err
	}
	queue, _ := client.(driver.Queue)
	turns, _ := client.(driver.Turns)
	return &Locker{
		queue:    queue,
		turns:    turns,
		driver:   d,
		client:   client,
		defaults: defaults,
		tasks:    background.New(),
		done:     make(chan struct{}),
		attempts: map[*attempt]struct{}{},
		leases:   map[*Lease]struct{}{},
		live:     map[*hold]struct{}{},
		gates:    map[string]*gate{},
		tickets:  map[string]*ticket{},
		keepers:  map[held.Transaction]*keeper{},
		using:    map[held.Resource]func(context.Context){},
	}, nil
}

func init() {
	held.Wants = func(locker held.Taker, name string) []held.Want {
		l := locker.(*Locker)
		c := l.defaults
		c.namespace, _ = keys.Decode(name)
		return (&attempt{locker: l, config: &c}).wants([]string{name})
	}
	held.WhileOpen = func(locker held.Taker, r held.Resource) {
		l := locker.(*Locker)
		l.mu.Lock()
		defer l.mu.Unlock()
		if !l.closed && l.using[r] == nil {
			l.using[r] = r.Open()
		}
	}
}

// Driver returns the driver that the locker was made with.
func (l *Locker) Driver() driver.Driver { return l.driver }

// Namespace returns the locker's default namespace.
func (l *Locker) Namespace() string { return l.defaults.namespace }

// TTL returns the locker's default TTL.
func (l *Locker) TTL() time.Duration { return l.defaults.ttl }

// Do waits for key and calls fn while holding it.
//
// Cancelling ctx ends the wait, or asks fn to stop; the lock is kept until fn
// returns or panics. If the lock was lost, Do returns [ErrLost] whatever fn did.
//
// A call with fn's context re-enters a key that is already held. Each hold
// admits one such call at a time, so goroutines sharing the context take turns.
//
// If ctx is inside a transaction that sqllock began, such as a handler's under
// TxMiddleware, the lock guards that transaction and is kept until it ends. Rather
// than wait long, that transaction is rolled back, and run again with the key. A
// transaction that you began yourself must commit before fn returns, or pass
// fence.Guard: a lock released before the commit protects nothing.
func (l *Locker) Do(ctx context.Context, key string, fn func(context.Context) error, opts ...Option) error {
	return l.do(ctx, []string{key}, fn, opts)
}

// TryDo is Do, but returns [ErrBusy] instead of waiting.
func (l *Locker) TryDo(ctx context.Context, key string, fn func(context.Context) error, opts ...Option) error {
	return l.do(ctx, []string{key}, fn, withoutWait(opts))
}

// Acquire waits for key and returns the lease, which is renewed until released.
// ctx bounds the wait alone: work under [Lease.Context].
func (l *Locker) Acquire(ctx context.Context, key string, opts ...Option) (*Lease, error) {
	return l.acquire(ctx, []string{key}, false, opts)
}

// TryAcquire is Acquire, but returns [ErrBusy] instead of waiting.
func (l *Locker) TryAcquire(ctx context.Context, key string, opts ...Option) (*Lease, error) {
	return l.acquire(ctx, []string{key}, false, withoutWait(opts))
}

// MaxKeys is the most keys that one call may ask for.
const MaxKeys = keys.MaxKeys

// DoAll is Do for several keys: all of them or none. They may come in any order
// and with duplicates, and two calls never deadlock. They make one lease, which
// is lost if any key is. To try once, pass WithWait(0).
func (l *Locker) DoAll(ctx context.Context, keys []string, fn func(context.Context) error, opts ...Option) error {
	return l.do(ctx, slices.Clone(keys), fn, opts)
}

// AcquireAll is Acquire for several keys, as DoAll is Do.
func (l *Locker) AcquireAll(ctx context.Context, keys []string, opts ...Option) (*Lease, error) {
	return l.acquire(ctx, slices.Clone(keys), false, opts)
}

func (l *Locker) do(ctx context.Context, keys []string, fn func(context.Context) error, opts []Option) (err error) {
	lease, err := l.acquire(ctx, keys, true, opts)
	if err != nil {
		return err
	}
	defer func() {
		// A release that fails any other way takes nothing from the work, and
		// reporting it would invite the caller to do the work again.
		_ = lease.release()
		switch lost := lease.loss(); {
		case lost == nil || errors.Is(err, ErrLost):
		case err == nil || errors.Is(err, context.Canceled):
			err = lost
		default:
			err = fmt.Errorf("%w; the work failed with: %w", lost, err)
		}
	}()
	return fn(lease.ctx)
}

// Close ends all waits with [ErrClosed], takes away the leases from Acquire, whose
// owners are told with [ErrLost], and cancels the functions in Do and waits for them. If ctx ends
// first, their locks are no longer renewed. Close never closes the database.
func (l *Locker) Close(ctx context.Context) error {
	l.mu.Lock()
	l.closed = true
	for a := range l.attempts {
		a.cancel(ErrClosed)
	}
	for lease := range l.leases {
		if lease.scoped {
			lease.cancel(ErrClosed)
			continue
		}
		if lease.releasing {
			continue
		}
		lease.lose(errAbandoned)
		lease.takenAway = true
		l.tasks.Go(func(context.Context) { _ = lease.release() })
	}
	l.finishIfIdle()
	l.mu.Unlock()

	select {
	case <-l.done:
		l.defaults.hooks.Flush(ctx)
		return nil
	case <-ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for h := range l.live {
		h.lose(errAbandoned)
	}
	return ctx.Err()
}

var errAbandoned = fmt.Errorf("%w: %w", ErrLost, ErrClosed)

func (l *Locker) finishIfIdle() {
	if !l.closed || l.finished || len(l.attempts) > 0 || l.unfreed > 0 {
		return
	}
	l.finished = true
	if l.sweeper != nil {
		l.sweeper.Stop()
	}
	go func() {
		defer close(l.done)
		ctx := context.Background()
		l.tasks.Close(ctx)
		if err := l.client.Close(ctx); err != nil {
			l.defaults.log().Warn("sqllock: closing the driver failed", "error", err)
		}
		for _, leave := range l.using {
			leave(ctx)
		}
	}()
}
