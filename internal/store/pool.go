package store

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/tasks"
	"github.com/sqllock/sqllock/lock/driver"
)

// linger is how long an idle connection is kept from the application.
const linger = 100 * time.Millisecond

// A pool accounts for the connections taken from one application pool.
type pool struct {
	Backend
	direct       atomic.Bool // the last connection opened was direct
	vouched      atomic.Bool // for sessions behind a pooler
	singleWriter atomic.Bool
	advisory     atomic.Int64 // advisory locks held

	mu       sync.Mutex
	users    int
	tasks    *tasks.Group // replaced when the last user leaves
	ours     int          // connections out of the application's pool, or on their way
	spares   []*Conn      // idle after Run or Pin, newest last
	sweeping bool
	laneSet
	pinSet
}

func newPool(b Backend) *pool {
	return &pool{Backend: b, tasks: tasks.New(), pinSet: pinSet{pins: map[*Pin]int{}}}
}

// Use lets connections linger until leave is called. When the last user
// leaves, they have all gone back to the application.
func (s *Store) Use() (leave func(context.Context)) {
	p := s.pool
	p.mu.Lock()
	defer p.mu.Unlock()
	p.users++
	return func(ctx context.Context) {
		p.mu.Lock()
		if p.users--; p.users > 0 {
			p.mu.Unlock()
			return
		}
		p.retireIdle(time.Now())
		old := p.tasks
		p.tasks = tasks.New()
		p.mu.Unlock()
		old.Cancel()
		old.Close(ctx)
	}
}

// Require refuses a pool that is too small for what.
func (s *Store) Require(what string, minimum int) error {
	if size, _ := s.pool.Usage(); size > 0 && size < minimum {
		return fmt.Errorf("%w: %s needs a pool of at least %d connections, and this one allows %d", driver.ErrUnsupported, what, minimum, size)
	}
	return nil
}

// Run calls fn on a connection of its own. It calls fn again after a conflict
// or a broken connection, so fn must be safe to repeat after taking effect.
func (s *Store) Run(ctx context.Context, fn func(*Conn) error) error {
	return s.pool.retry(ctx, false, s.pool.takeSpare, s.pool.putSpare, fn)
}

func (p *pool) retry(ctx context.Context, urgent bool, take func(context.Context) (*Conn, error), put func(*Conn), fn func(*Conn) error) error {
	backoff := pause.Backoff{Max: 20 * time.Millisecond}
	if p.Dialect == stmt.SQLite && urgent {
		backoff.Max = time.Millisecond // there is no queue for the write lock, so renewals ask most often
	}
	for broken := 0; ; {
		c, err := take(ctx)
		if err != nil {
			return err
		}
		err = fn(c)
		put(c)
		switch {
		case Is(err, Conflict):
			if backoff.Wait(ctx) != nil {
				return ctx.Err()
			}
		case Is(err, Broken) && ctx.Err() == nil && broken < maxLanes:
			broken++
		default:
			return err
		}
	}
}

func (p *pool) takeSpare(ctx context.Context) (*Conn, error) {
	p.mu.Lock()
	if n := len(p.spares); n > 0 {
		c := p.spares[n-1]
		p.spares = p.spares[:n-1]
		p.mu.Unlock()
		return c, nil
	}
	p.ours++
	p.mu.Unlock()

	c, err := p.open(ctx)
	if err != nil {
		p.mu.Lock()
		p.ours--
		p.mu.Unlock()
	}
	return c, err
}

func (p *pool) putSpare(c *Conn) {
	p.mu.Lock()
	if c.broken {
		p.spares = p.retireBefore(p.spares, time.Now()) // they have probably died too
	}
	if !c.broken && p.users > 0 && !p.crowded(0) {
		p.spares = append(p.spares, c)
		p.idle(c)
		p.mu.Unlock()
		return
	}
	p.ours--
	p.mu.Unlock()
	c.close()
}

// crowded reports whether we, with extra more, leave the application no connection.
func (p *pool) crowded(extra int) bool {
	size, _ := p.Usage()
	return size > 0 && p.ours+extra >= size
}

// saturated reports whether borrowing would have to wait.
func (p *pool) saturated() bool {
	size, inUse := p.Usage()
	return size > 0 && inUse >= size
}

func (p *pool) idle(c *Conn) {
	c.idleSince = time.Now()
	p.sweepSoon()
}

func (p *pool) sweepSoon() {
	if p.sweeping {
		return
	}
	p.sweeping = true
	time.AfterFunc(linger/2, func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.sweeping = false
		p.retireIdle(time.Now().Add(-linger))
		if len(p.spares) > 0 || len(p.idleLanes) > min(p.reserved, 1) {
			p.sweepSoon()
		}
	})
}

// retireIdle returns what has been idle since before, except the reserved lane.
func (p *pool) retireIdle(before time.Time) {
	p.spares = p.retireBefore(p.spares, before)
	loose := max(len(p.idleLanes)-min(p.reserved, 1), 0)
	kept := p.retireBefore(slices.Clone(p.idleLanes[:loose]), before)
	p.lanes -= loose - len(kept)
	p.idleLanes = append(kept, p.idleLanes[loose:]...)
}

func (p *pool) retireBefore(conns []*Conn, before time.Time) []*Conn {
	return slices.DeleteFunc(conns, func(c *Conn) bool {
		if c.idleSince.After(before) {
			return false
		}
		p.ours--
		p.tasks.Go(func(context.Context) { c.close() })
		return true
	})
}
