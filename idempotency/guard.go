package idempotency

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/background"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/reap"
	"github.com/sqllock/sqllock/internal/spans"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/trouble"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/tracing"
)

var (
	// ErrInProgress means that a call with the same key has not finished.
	ErrInProgress = errors.New("sqllock: a request with this key is in progress")
	// ErrMismatch means that the key was used with another payload.
	ErrMismatch = errors.New("sqllock: this key was used with another payload")
	// ErrUnknownOutcome means that a call with the key may or may not have had its
	// effect. Use [WithRecovery], or find out and call [Guard.Settle] or [Guard.Forget].
	ErrUnknownOutcome = errors.New("sqllock: the outcome of the request with this key is unknown")
)

// errClosed matches lock.ErrClosed, and names what was closed.
var errClosed = closedError{}

type closedError struct{}

func (closedError) Error() string { return "sqllock: the idempotency guard is closed" }
func (closedError) Unwrap() error { return lock.ErrClosed }

// MaxResult is the size of the largest result, in bytes.
const MaxResult = 8 << 20

const (
	maxLabel = 1024
	// ownerLength leaves room in the column for what frozen.go adds on MySQL.
	ownerLength = 15
)

// A Request names an operation.
type Request struct {
	// Scope keeps one caller's keys apart from another's.
	Scope string
	// Key is 1 to 1,024 bytes.
	Key string
	// Payload is whatever must be the same in a retry. Only its hash is stored.
	Payload []byte
	// Label says what the request is for, such as "charge for order 17". It is
	// stored as it is until the outcome is known, for [Guard.List] to show. Only
	// its first 1,024 bytes are kept.
	Label string
}

// A Result is what the operation returned.
type Result struct {
	Value []byte
	// Replayed means that an earlier call did the work.
	Replayed bool
}

// A Guard runs requests. It is safe for concurrent use.
type Guard struct {
	store    *store.Store
	defaults config
	rows     *rows
	tasks    *background.Group
	leave    func(context.Context)
	calls    sync.WaitGroup
	finish   sync.Once
	troubles trouble.Reporter

	mu       sync.Mutex
	flights  map[digest]*flight
	locker   *lock.Locker // made by the first Do
	closed   bool
	finished bool // Close has stopped waiting
}

// New returns a guard. The options are the defaults for each of its calls.
func New(db *sqldb.DB, opts ...Option) (*Guard, error) {
	if err := store.Of(db).Mistake(); err != nil {
		return nil, err
	}
	defaults, err := defaultConfig.with(opts)
	if err != nil {
		return nil, err
	}
	defaults.ofGuard = true
	defaults.hooks.Share()
	s, group := store.Of(db), background.New()
	return &Guard{store: s, defaults: defaults, rows: newRows(s, group), tasks: group, leave: reap.Use(s), flights: map[digest]*flight{}}, nil
}

// Close refuses new calls with lock.ErrClosed and waits for those under way. If
// ctx ends first, the functions running in Do are cancelled.
func (g *Guard) Close(ctx context.Context) (err error) {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	idle := make(chan struct{})
	go func() { g.calls.Wait(); close(idle) }()
	select {
	case <-idle:
	case <-ctx.Done():
		err = ctx.Err()
	}

	g.mu.Lock()
	locker := g.locker
	g.finished = true
	g.mu.Unlock()
	if locker != nil {
		err = cmp.Or(err, locker.Close(ctx))
	}
	g.finish.Do(func() {
		g.tasks.Close(ctx)
		g.leave(ctx)
	})
	g.defaults.hooks.Flush(ctx)
	return err
}

type digest = [sha256.Size]byte

// A call is one request on its way through the guard.
type call struct {
	*Guard
	caller
	config    config
	key, hash digest
	label     string
	owner     string
	looked    time.Time // for a frozen transaction
	discarded time.Time // its last run that lost a race
	flight    *flight
}

// A caller has what a call needs to know of where it comes from.
type caller struct {
	foreign bool // it is in a transaction of its own

	// The middlewares set the rest.
	otherPayload []byte // a stored request with this payload matches too
	// admitLarge is called before a large result is read, and may wait.
	admitLarge func() error
	// discarding is called after a run of the function that another is to replace.
	discarding func()
}

// keyOf hashes a scope and a key. A namespace has another hash function, so that no
// key outside it can be chosen to match one inside.
func (g *Guard) keyOf(scope, key string) (digest, error) {
	spelled := keys.Within(scope, key)
	if g.defaults.namespace != "" {
		return sha512.Sum512_256([]byte(keys.Within(g.defaults.namespace, spelled))), keys.Check(key)
	}
	return sha256.Sum256([]byte(spelled)), keys.Check(key)
}

// newCall must be followed by g.calls.Done, unless it fails.
func (g *Guard) newCall(key digest, config config) (*call, error) {
	c := &call{Guard: g, config: config, key: key}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return nil, errClosed
	}
	g.calls.Add(1)
	return c, nil
}

// An attempt does the work, or else returns the row that is in its way.
type attempt func(ctx context.Context, c *call) (value []byte, other *row, err error)

func (g *Guard) runWith(ctx context.Context, req Request, opts []Option, from caller, try attempt) (Result, error) {
	config, err := g.defaults.with(opts)
	if err != nil {
		return Result{}, err
	}
	return g.run(ctx, req, config, from, try)
}

func (g *Guard) run(ctx context.Context, req Request, config config, from caller, try attempt) (Result, error) {
	key, err := g.keyOf(req.Scope, req.Key)
	if err != nil {
		return Result{}, err
	}
	c, err := g.newCall(key, config)
	if err != nil {
		return Result{}, err
	}
	defer g.calls.Done()
	c.hash, c.label, c.caller = sha256.Sum256(req.Payload), req.Label, from
	if len(c.label) > maxLabel {
		c.label = strings.ToValidUTF8(c.label[:maxLabel], "")
	}

	start, outcome, err := time.Now(), Failed, spans.ErrExited
	if tracer := g.store.Tracer(); tracer != nil {
		var end func(string, error)
		ctx, end = tracer.Start(ctx, tracing.Span{Kind: tracing.Request, Namespace: c.config.namespace, Keys: []string{c.id()}})
		defer spans.End(&err, func(err error) { end(string(outcome), err) })
	}
	value, outcome, err := c.resolve(ctx, try)
	c.emit(outcome, err, start)
	return Result{Value: value, Replayed: outcome == Replayed}, err
}

// resolve makes attempts until one has an outcome, or the wait is over.
func (c *call) resolve(ctx context.Context, try attempt) ([]byte, Outcome, error) {
	giveUp := time.Now().Add(c.config.wait)
	backoff := pause.Polling()
	for {
		c.owner = rand.Text()[:ownerLength]
		value, other, err := c.alone(ctx, try)
		if err == nil && other != nil && other.brief && c.matches(other) {
			other, err = c.readLarge(ctx)
		}
		// The server may still be rolling back the call's own earlier run, which is no duplicate.
		if other == uncommitted && c.discarded.Add(c.config.ttl).After(giveUp) {
			giveUp = c.discarded.Add(c.config.ttl)
		}
		switch {
		case errors.Is(err, ErrUnknownOutcome):
			return value, Unknown, err
		case err != nil:
			return value, Failed, err
		case other == nil:
			return value, Executed, nil
		case other.hash != nil && !c.matches(other):
			return nil, Mismatch, ErrMismatch
		case other.state == done:
			return bytes.Clone(other.result), Replayed, nil
		case other.state == unknown:
			return nil, Unknown, ErrUnknownOutcome
		case other.state != running:
			err := fmt.Errorf("%w: this release does not know its state %.20q", ErrUnknownOutcome, other.state)
			c.troubles.Report(ctx, c.store, c.config.log(), trouble.Subject("request", c.id(), c.config.namespace), err)
			return nil, Unknown, err
		case time.Until(giveUp) <= 0:
			return nil, InProgress, ErrInProgress
		}
		if err := pause.For(ctx, min(backoff.Next(), time.Until(giveUp))); err != nil {
			return nil, Failed, err
		}
	}
}

func checkSize(value []byte) error {
	if len(value) > MaxResult {
		return fmt.Errorf("sqllock: the result is %d bytes, over the limit of %d", len(value), MaxResult)
	}
	return nil
}
