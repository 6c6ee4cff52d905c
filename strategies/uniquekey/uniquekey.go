// Package uniquekey holds a lock as a row with an owner and an expiry.
//
// It works on every supported database and through transaction poolers, keeps
// its locks through a server restart, and holds any number of them on a few
// connections. Choose it unless you have a reason not to.
package uniquekey

import (
	"context"
	"errors"
	"hash/maphash"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/leases"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/strategies/internal/sessions"
	"github.com/sqllock/sqllock/strategies/internal/sqlclient"
)

// passWindow is how long a key may pass among one locker's callers before it is released.
const passWindow = 10 * time.Millisecond

// New returns the strategy on db. Its leases exclude txlocks on the same key.
func New(db *sqldb.DB) driver.Driver { return strategy{db} }

type strategy struct{ db *sqldb.DB }

func (s strategy) Open() (driver.Client, error) {
	base, err := sqlclient.Open(s.db, "uniquekey", false)
	if err != nil {
		return nil, err
	}
	return &client{Client: base}, nil
}

type client struct {
	*sqlclient.Client
	// held remembers, roughly, the keys that were held long enough for a signal. A
	// caller that loops on one is never refused, and so cannot tell that others wait.
	held [64]atomic.Uint64
}

var seed = maphash.MakeSeed()

type grant struct {
	*leases.Grant
	signal *sessions.Signal // which the key's waiters queue on
	held   *atomic.Uint64   // where to remember its hash
	hash   uint64
	since  time.Time // when this locker got the key
}

func (c *client) Acquire(ctx context.Context, r driver.Request) (driver.Grant, error) {
	signal := c.Signals.NewSignal(r.Key, r.TTL)
	woken := signal.Await(ctx, r.Wait)
	lease, err := c.take(ctx, r)
	// It is our turn, yet a caller that did not queue has just taken the row.
	for tries := 0; woken && tries < 20 && justTaken(err); tries++ {
		lease, err = c.take(ctx, r)
	}
	hash := maphash.String(seed, r.Key)
	held := &c.held[hash%uint64(len(c.held))]
	switch {
	case err != nil:
		signal.Release(ctx)
		return nil, err
	case r.Shared, keys.OnlyTried(r.Key):
		signal.Release(ctx)
	case r.Wait > 0:
		signal.TakeSoon(sessions.SignalDelay, sessions.Contended)
	case held.Load() == hash:
		signal.TakeSoon(sessions.SignalDelay, sessions.Likely)
	default:
		signal.TakeSoon(sessions.SignalDelay, sessions.InCase)
	}
	return &grant{Grant: lease, signal: signal, held: held, hash: hash, since: time.Now()}, nil
}

func (c *client) take(ctx context.Context, r driver.Request) (*leases.Grant, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if r.Shared {
		return c.Leases.Share(ctx, r.Key, r.ID, r.TTL)
	}
	return c.Leases.Own(ctx, r.Key, r.ID, r.TTL)
}

func justTaken(err error) bool {
	busy, ok := errors.AsType[leases.Busy](err)
	return ok && !busy.Shared() && busy.Age() < sessions.SignalDelay
}

func (g *grant) Release(ctx context.Context) error {
	if time.Since(g.since) > sessions.SignalDelay {
		g.held.Store(g.hash)
	}
	g.signal.GiveUp()
	defer g.signal.Release(ctx)
	return g.Grant.Release(ctx)
}

// Pass keeps the signal, and so other processes waiting, for passWindow and one more hold.
func (g *grant) Pass(ctx context.Context, id string) (driver.Grant, error) {
	if g.signal.Held() && time.Since(g.since) < passWindow {
		next, err := g.Grant.Pass(ctx, id)
		if next != nil {
			return &grant{Grant: next, signal: g.signal, held: g.held, hash: g.hash, since: g.since}, nil
		} else if err != nil {
			g.signal.Release(ctx)
			return nil, err
		}
	}
	return nil, g.Release(ctx)
}

// CanWake implements driver.Turns.
func (c *client) CanWake() bool { return c.Signals.CanSignal() }

// FindFree implements driver.Finder.
func (c *client) FindFree(ctx context.Context, keys []string) (int, error) {
	return c.Leases.FindFree(ctx, keys)
}

// BlockedBy implements held.RowStore.
func (c *client) BlockedBy(ctx context.Context) bool {
	tx, _ := store.TxAround(ctx)
	return tx != nil && c.Store.Dialect().Has(dialect.SingleWriter) && tx.Store().SamePool(c.Store) && tx.Open()
}

// UnderTxlock implements held.RowStore.
func (c *client) UnderTxlock(ctx context.Context, key string) bool {
	tx, _ := store.TxAround(ctx)
	return tx != nil && tx.HoldsTxlock(ctx, c.Store, key)
}

// AcquireIn implements held.RowStore.
func (c *client) AcquireIn(ctx context.Context, r driver.Request) (driver.Grant, error) {
	tx, _ := store.TxAround(ctx)
	if !c.BlockedBy(ctx) {
		return c.Leases.Under(tx), nil
	}
	return leases.TakeIn(ctx, tx, r.Key, r.Shared)
}
