package sqllock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/internal/setup"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/strategies/uniquekey"
	"github.com/sqllock/sqllock/tasks"
)

// A Client is all of sqllock on one database. A program needs one, and it is safe for
// concurrent use. Run and close its parts only through the client.
type Client struct {
	// Locker has every call for leases, of which [Client.Lock] is the usual one.
	Locker *lock.Locker
	// Cron runs each tick of a job on one replica.
	Cron *scheduler.Scheduler
	// Tasks runs one-off jobs, which can be enqueued in a transaction.
	Tasks *tasks.Queue
	// Requests makes a retried call or HTTP request take effect once.
	Requests *idempotency.Guard
	// DB is the handle that Open was given, with the client's namespace, logger, tracer and
	// metrics. Pass it to the packages that take a handle, such as txlock and fence.
	DB *sqldb.DB

	once   *idempotency.Guard // for RunOnce, which the options of Requests must not reach
	detach []func()

	mu      sync.Mutex
	calls   map[*call]struct{}
	run     *run             // the latest call of Run
	failing map[string]error // by loop, if its last round failed
	closing bool
	closed  bool
}

// Open creates or upgrades sqllock's tables, and returns a client. Any number of replicas may
// call it at once. ctx bounds only this call.
//
// The client opens up to four connections of its own beside the pool, which must allow at least two.
func Open(ctx context.Context, db *sqldb.DB, opts ...Option) (*Client, error) {
	if err := store.Of(db).Mistake(); err != nil {
		return nil, err
	}
	given := store.Of(db).Options()
	cfg := config{Strategy: uniquekey.New, Namespace: given.Namespace, Logger: given.Logger, Tracer: given.Tracer}
	for _, o := range opts {
		o(&cfg)
	}
	c := &Client{calls: map[*call]struct{}{}, failing: map[string]error{}}
	if err := c.open(ctx, db, cfg); err != nil {
		return nil, errors.Join(err, c.Close(context.WithoutCancel(ctx)))
	}
	return c, nil
}

func (c *Client) open(ctx context.Context, db *sqldb.DB, cfg config) error {
	handle := store.Of(db).Derive(func(o *store.Options) {
		o.Namespace, o.Logger, o.Tracer = cfg.Namespace, cfg.Logger, cfg.Tracer
		o.OnRound, o.AroundTick = c.noteRound, c.untilClose
		for _, apply := range cfg.Handle {
			apply(o)
		}
	})
	c.DB = store.Wrap[sqldb.DB](handle)
	if err := c.makeParts(cfg); err != nil { // first, so that a mistake changes nothing
		return setup.Mistake{Err: err}
	}
	prepare := migrations.Up
	if cfg.NoMigrations {
		prepare = requireSchema
	}
	if err := prepare(ctx, c.DB); err != nil {
		return err
	}
	for _, attach := range cfg.Attach {
		detach, err := attach(c.Tasks)
		if err != nil {
			return err
		}
		c.detach = append(c.detach, detach)
	}
	return nil
}

func (c *Client) makeParts(cfg config) (err error) {
	locks := []lock.Option{lock.WithNamespace(cfg.Namespace), lock.WithLogger(cfg.Logger), lock.WithTracer(cfg.Tracer)}
	requests := []idempotency.Option{idempotency.WithNamespace(cfg.Namespace), idempotency.WithLogger(cfg.Logger)}
	if cfg.TTL != nil {
		locks, requests = append(locks, lock.WithTTL(*cfg.TTL)), append(requests, idempotency.WithTTL(*cfg.TTL))
	}

	if cfg.Strategy == nil {
		return errors.New("sqllock: WithStrategy needs a function, such as advisory.New")
	}
	strategy := cfg.Strategy(c.DB)
	if c.Locker, err = lock.New(strategy, slices.Concat(locks, cfg.Locks)...); err != nil {
		return err
	}
	if c.Locker.Namespace() != cfg.Namespace {
		return fmt.Errorf("sqllock: the namespace %q is only the locker's; give it to sqllock.WithNamespace", c.Locker.Namespace())
	}
	if strategy != uniquekey.New(c.DB) {
		store.Of(c.DB).LeaseFirst(c.Locker)
	}

	if c.Cron, err = scheduler.New(c.DB, c.Locker, append([]scheduler.Option{scheduler.WithLogger(cfg.Logger)}, cfg.Cron...)...); err != nil {
		return err
	}
	if c.Tasks, err = tasks.New(c.DB, c.Locker, append([]tasks.Option{tasks.WithLogger(cfg.Logger)}, cfg.Tasks...)...); err != nil {
		return err
	}
	if c.Requests, err = idempotency.New(c.DB, slices.Concat(requests, cfg.Requests)...); err != nil {
		return err
	}
	c.once, err = idempotency.New(c.DB, append(requests, idempotency.WithRetention(forever), idempotency.WithWait(forever))...)
	return err
}

// Close stops Run and the calls of wrapped jobs as the end of their contexts would, and waits for
// them. It then waits for idempotent requests, cancels the work under any lease that is left, and
// closes the client's connections.
// Stop your HTTP server first, and close the pool afterwards.
//
// If ctx ends first, Close cancels all work at once and returns its error, and whatever is still
// held runs out within a TTL. So do not pass the context that a signal has ended. Close may be
// called again, and whether or not Run was.
func (c *Client) Close(ctx context.Context) error {
	// Each part may use those that are closed after it.
	err := c.stopCalls(ctx)
	for _, guard := range []*idempotency.Guard{c.Requests, c.once} {
		if guard != nil {
			err = cmp.Or(err, guard.Close(ctx))
		}
	}
	c.mu.Lock()
	detach := c.detach
	c.closed, c.detach = true, nil
	c.mu.Unlock()
	if c.Locker != nil {
		err = cmp.Or(err, c.Locker.Close(ctx))
	}
	store.Of(c.DB).FlushHooks(ctx)
	for _, fn := range detach {
		fn()
	}
	return err
}

// errClosed matches lock.ErrClosed, and names what was closed.
var errClosed error = closedError{}

type closedError struct{}

func (closedError) Error() string { return "sqllock: the client is closed" }
func (closedError) Unwrap() error { return lock.ErrClosed }

func (c *Client) requireOpen() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return errClosed
	}
	return nil
}
