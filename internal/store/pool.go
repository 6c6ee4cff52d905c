package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/conns"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/tracing"
)

// A pool is one application pool, as all the handles on it see it. It is the
// source of our connections.
type pool struct {
	backend      Backend
	prepared     *preparedSet
	conns        *conns.Set[*Conn]
	pins         conns.Pins
	lastLoan     atomic.Pointer[time.Time] // when it last gave a transaction of ours a connection
	direct       atomic.Bool               // the last connection set up was direct
	probed       atomic.Bool               // one has been set up
	singleWriter atomic.Bool
	genuine      atomic.Bool  // the server is no lookalike
	advisory     atomic.Int64 // advisory locks held
	queues       Queues
	tracer       atomic.Pointer[tracing.Tracer] // of the last handle to have one, since the driver is the pool's
	// A caller may set a search path for one transaction, which says nothing of ours.
	ownPath, callersPath pathCheck
	tester               atomic.Pointer[Tester]
}

func newPool(b Backend) *pool {
	p := &pool{backend: b, prepared: newPreparedSet()}
	runtime.AddCleanup(p, (*preparedSet).close, p.prepared)
	p.conns = conns.New(p)
	p.conns.LocksStall = b.Dialect.Has(dialect.GapLocks) // InnoDB waits for a row for a second at least
	p.pins.Usage = b.Usage
	p.queues.init(b.Usage)
	return p
}

// forDriver returns the context for a call of ours to the driver.
func (p *pool) forDriver(ctx context.Context) context.Context {
	if t := p.tracer.Load(); t != nil {
		return (*t).Statement(ctx)
	}
	return ctx
}

// Tracer returns the handle's tracer, or nil.
func (s *Store) Tracer() tracing.Tracer { return s.options.Tracer }

func (p *pool) Usage() (size, inUse int) { return p.backend.Usage() }

func (p *pool) Closed() bool { return p.backend.Closed() }

func (p *pool) Lifetimes() (open, idle time.Duration) {
	if p.backend.Lifetimes == nil {
		return 0, 0
	}
	return p.backend.Lifetimes()
}

func (p *pool) Borrow(ctx context.Context) (*Conn, error) { return p.connect(ctx, p.backend.Borrow) }

func (p *pool) Dial(ctx context.Context) (*Conn, error) {
	if p.backend.Dial == nil {
		return nil, errors.ErrUnsupported
	}
	if p.Closed() {
		return nil, errClosed
	}
	c, err := p.connect(ctx, p.backend.Dial)
	if err == nil {
		c.own = true
	}
	return c, err
}

func (p *pool) Return(c *Conn) { c.close() }

func (p *pool) connect(ctx context.Context, source Source) (*Conn, error) {
	raw, done, err := source(p.forDriver(ctx))
	if err != nil {
		return nil, p.explainLogin(ctx, err)
	}
	return &Conn{pool: p, raw: raw, done: done}, nil
}

// A Source gives a connection. done is called after it has been closed.
type Source func(ctx context.Context) (conn *sql.Conn, done func(), err error)

// Private is a Source that takes each connection through a *sql.DB of its own. That runs
// a goroutine and a handle is never closed, so it ends with the connection.
func Private(open func() *sql.DB) Source {
	return func(ctx context.Context) (*sql.Conn, func(), error) {
		db := open()
		done := func() { _ = db.Close() }
		conn, err := db.Conn(ctx)
		if err != nil {
			done()
		}
		return conn, done, err
	}
}

// Use keeps our connections open between calls, until leave is called. When the last
// user leaves, they have all been closed.
func (s *Store) Use() (leave func(context.Context)) { return s.pool.conns.Open() }

// UseWith is Use for as long as a *lock.Locker is open.
func (s *Store) UseWith(locker held.Taker) { held.WhileOpen(locker, s.pool.conns) }

// Connections returns how many of our own there may be, not counting those that hold locks.
func (s *Store) Connections() int { return s.pool.conns.Raise(0) }

// closedPoll is how often WhileOpen looks at the pool, which tells nobody that it is closed.
const closedPoll = 25 * time.Millisecond

// WhileOpen calls fn with a context that also ends when the application closes its
// pool. It is for work that nothing else can stop. It fails with ErrUnavailable then.
func (s *Store) WhileOpen(ctx context.Context, fn func(context.Context) error) error {
	closed := s.pool.backend.Closed
	if closed() {
		return errClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		for ctx.Err() == nil && !closed() {
			_ = pause.For(ctx, closedPoll)
		}
	}()
	err := fn(ctx)
	if err != nil && closed() {
		return errClosed
	}
	return err
}

// Require refuses a pool that is too small for what.
func (s *Store) Require(what string, minimum int) error {
	if s.mistake != nil {
		return s.mistake
	}
	if size, _ := s.pool.Usage(); size > 0 && size < minimum {
		return fmt.Errorf("%w: %s needs a pool of at least %d connections, and this one allows %d", driver.ErrUnsupported, what, minimum, size)
	}
	return nil
}

// PoolSize returns the size of the application's pool, or zero if it has no limit.
func (s *Store) PoolSize() int {
	size, _ := s.pool.Usage()
	return size
}

// SamePool reports whether two handles are on one application pool.
func (s *Store) SamePool(other *Store) bool { return s.pool == other.pool }

// SameTables reports whether two handles are sure to use the same tables.
func (s *Store) SameTables(other *Store) bool {
	return s.SamePool(other) && s.options.Schema == other.options.Schema
}

// PoolIsFull reports whether every connection of the application's pool is in use.
func (s *Store) PoolIsFull() bool { return s.pool.isFull() }

func (p *pool) isFull() bool {
	size, inUse := p.Usage()
	return size > 0 && inUse >= size
}

// CountAdvisory adds delta to the advisory locks held through this pool.
func (s *Store) CountAdvisory(delta int) int { return int(s.pool.advisory.Add(int64(delta))) }

// KnownDirect reports whether connections have been seen to keep their sessions.
func (s *Store) KnownDirect() bool {
	return s.pool.direct.Load() || s.options.SessionPooler && s.pool.probed.Load()
}

// KnownPooled reports whether connections have been seen to pass through a pooler.
func (s *Store) KnownPooled() bool { return s.pool.probed.Load() && !s.KnownDirect() }

// WhySilent says why a statement may be going unanswered, or nothing.
func (s *Store) WhySilent() string {
	if s.KnownPooled() {
		return "the connection passes through a pooler, whose server connections may all be busy; " +
			"enlarge the pooler's pool, or give the locker a user or a direct connection of its own"
	}
	return s.pool.conns.WhySilent()
}
