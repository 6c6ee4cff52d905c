package sqlclient

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/keyed"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/leases"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/strategies/internal/sessions"
)

// A ticket is an expiring row whose key starts with its mode and then its place:
// the database's time, and this host's to break ties. So the ticket just ahead of
// another is one step back in the index, however long the queue is.

type queues struct {
	clock batch.Batcher[*time.Time]
	// looks admits one query for each key, so that a crowd at one key does not
	// fill the shared connections.
	looks keyed.Mutex[string]

	mu    sync.Mutex
	local map[string][]*ticket // by key, in order of place
}

var lastArrival atomic.Int64

// arrival is the host's clock, made to rise within this process.
func arrival() int64 {
	for {
		last := lastArrival.Load()
		if next := max(last+1, time.Now().UnixNano()); lastArrival.CompareAndSwap(last, next) {
			return next
		}
	}
}

func (c *Client) readClock(ctx context.Context, calls []*batch.Call[*time.Time]) {
	var now time.Time
	err := c.Store.Vital(ctx, func(conn *store.Conn) (err error) {
		now, err = store.Now(ctx, conn)
		return err
	})
	for _, call := range calls {
		*call.Item = now
		call.Answer(err)
	}
}

// Enqueue implements driver.Queue.
func (c *Client) Enqueue(ctx context.Context, r driver.Request) (driver.Grant, error) {
	arrived, now := arrival(), new(time.Time)
	if err := c.queues.clock.Do(ctx, now); err != nil {
		return nil, err
	}
	t := &ticket{client: c, key: r.Key, shared: r.Shared, served: make(chan struct{}), left: make(chan struct{})}
	t.place = fmt.Sprintf("%016x%016x%s", now.UnixMicro(), arrived, r.ID)
	row := ticketKey(r.Key, t.place, r.Shared)
	var err error
	if t.Grant, err = c.Leases.TakeOnce(ctx, row, r.ID, r.TTL); err != nil {
		return nil, err
	}
	t.signal = c.Signals.NewSignal(row, r.TTL)
	t.signal.TakeSoon(sessions.SignalDelay, sessions.InCase)

	c.queues.mu.Lock()
	defer c.queues.mu.Unlock()
	c.queues.local[r.Key] = slices.Insert(c.queues.local[r.Key], t.index(), t)
	return t, nil
}

// Tickets implements driver.Queue.
func (c *Client) Tickets(ctx context.Context, key string) (tickets []driver.Ticket, err error) {
	rows, err := c.Leases.Children(ctx, key, keys.Ticket)
	for _, row := range slices.SortedFunc(maps.Values(rows), func(a, b leases.Row) int {
		return cmp.Or(cmp.Compare(a.Acquired, b.Acquired), strings.Compare(ticketPlace(a.Key), ticketPlace(b.Key)))
	}) {
		tickets = append(tickets, driver.Ticket{ID: row.Owner, Shared: ticketShared(row.Key)})
	}
	return tickets, err
}

// Contested implements driver.Turns.
func (c *Client) Contested(ctx context.Context, key string, shared bool) (bool, error) {
	ahead, _, err := c.look(ctx, key, shared, "")
	return ahead != "", err
}

// CanWake implements driver.Turns, for the strategies that wait in a session of their own.
func (c *Client) CanWake() bool { return c.Store.Spares() > 0 }

func (c *Client) look(ctx context.Context, key string, shared bool, place string) (ahead string, written int64, err error) {
	unlock, err := c.queues.looks.Lock(ctx, key)
	if err != nil {
		return "", 0, err
	}
	defer unlock()
	return c.rowAhead(ctx, key, shared, place)
}
