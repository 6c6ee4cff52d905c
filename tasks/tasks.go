package tasks

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sqllock/sqllock/internal/background"
	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/trouble"
	"github.com/sqllock/sqllock/internal/work"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
)

// ErrInvalid is wrapped by each refusal of a kind, a payload, a batch or an option.
// A key that is too long gets lock.ErrInvalidKey.
var ErrInvalid = errors.New("sqllock: invalid task")

const maxKind = 128

// A Task is one attempt at a run.
type Task struct {
	Kind string
	// Key is empty if the request's was.
	Key     string
	Payload []byte
	// Attempt counts from 1, and starts again with each new request.
	Attempt int
}

// A Queue enqueues, runs and lists tasks. Its methods are safe for concurrent use.
type Queue struct {
	store     *store.Store
	namespace string
	ttl       time.Duration
	config    config
	inserts   batch.Batcher[[]insertion]
	notifier  notifier
	troubles  trouble.Reporter
	touched   sync.Map      // the kinds that this queue has made requests for, since Run last polled
	wake      chan struct{} // tells Run that there may be requests

	mu       sync.Mutex
	handlers map[string]*handler // by kind; replaced, never changed
	running  bool
}

// A handler is a kind's function and settings.
type handler struct {
	kind    string
	fn      func(context.Context, Task) error
	inTx    func(context.Context, *sql.Tx, Task) error // set instead of fn
	timeout time.Duration
	retries work.Retries
	limit   int // across the cluster, or zero
	rate    rate
}

// New returns a queue that keeps its tasks in db. It has the namespace and the TTL of
// locker. Whatever the locker's strategy, an instance shows that it lives with one
// uniquekey lease in db, so that a running task occupies no connection.
func New(db *sqldb.DB, locker *lock.Locker, opts ...Option) (*Queue, error) {
	if db == nil || locker == nil {
		return nil, errors.New("sqllock: tasks.New needs a database handle and a locker")
	}
	q, err := newQueue(db, locker.Namespace(), locker.TTL(), opts)
	if err != nil {
		return nil, err
	}
	q.store.UseWith(locker)
	q.store.Offer(locker, store.Stepper{Step: q.step})
	return q, nil
}

// Manage returns a queue for a program that only enqueues, looks at and controls a
// namespace's tasks. It takes no locker, writes only when told to, and needs no closing.
func Manage(db *sqldb.DB, namespace string) (*Queue, error) {
	if err := keys.CheckNamespace(namespace); err != nil {
		return nil, fmt.Errorf("sqllock: %w", err)
	}
	return newQueue(db, namespace, held.DefaultTTL, nil)
}

func newQueue(db *sqldb.DB, namespace string, ttl time.Duration, opts []Option) (*Queue, error) {
	q := &Queue{store: store.Of(db), namespace: namespace, ttl: ttl, config: defaultConfig, wake: make(chan struct{}, 1)}
	if err := q.store.Mistake(); err != nil {
		return nil, err
	}
	for _, o := range opts {
		if err := o(&q.config); err != nil {
			return nil, fmt.Errorf("sqllock: %w", err)
		}
	}
	q.inserts = batch.Batcher[[]insertion]{Tasks: background.New(), Run: q.insertBatch, Alone: func([]insertion) bool { return true }}
	return q, nil
}

// Handle sets the function for a kind, before or during Run. It is called at least once
// for each run: again after an error, a panic, a timeout or a crash, until the retries
// are used up. Its context ends if the instance may have lost the task to another.
func (q *Queue) Handle(kind string, fn func(context.Context, Task) error, opts ...HandlerOption) error {
	return q.handle(&handler{kind: kind, fn: fn}, opts)
}

// HandleTx is Handle for a function whose writes land exactly once, since they commit
// in tx together with the run's completion. fn is also called again after a conflict
// or a long wait for a lock, so it should have no effect outside tx.
func (q *Queue) HandleTx(kind string, fn func(context.Context, *sql.Tx, Task) error, opts ...HandlerOption) error {
	return q.handle(&handler{kind: kind, inTx: fn}, opts)
}

func (q *Queue) handle(h *handler, opts []HandlerOption) error {
	if err := checkKind(h.kind); err != nil {
		return err
	}
	if h.fn == nil && h.inTx == nil {
		return fmt.Errorf("%w: kind %q has no function", ErrInvalid, h.kind)
	}
	h.timeout, h.retries = defaultTimeout, work.DefaultRetries
	for _, o := range opts {
		if err := o(h); err != nil {
			return fmt.Errorf("%w: kind %q: %w", ErrInvalid, h.kind, err)
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.handlers[h.kind] != nil {
		return fmt.Errorf("%w: kind %q already has a handler", ErrInvalid, h.kind)
	}
	handlers := map[string]*handler{h.kind: h}
	maps.Copy(handlers, q.handlers)
	q.handlers = handlers
	if known := q.store.Options().OnTask; known != nil {
		known(h.kind)
	}
	q.nudge()
	return nil
}

func checkKind(kind string) error {
	if kind == "" || len(kind) > maxKind || !utf8.ValidString(kind) || strings.ContainsFunc(kind, unicode.IsControl) {
		return fmt.Errorf("%w: a kind is 1 to %d bytes of text without control characters, and %.200q is not", ErrInvalid, maxKind, kind)
	}
	return nil
}

func (q *Queue) nudge() {
	select {
	case q.wake <- struct{}{}:
	default:
	}
}
