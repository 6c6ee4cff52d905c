// Package sqlclient is what the three SQL strategies have in common.
package sqlclient

import (
	"context"
	"fmt"
	"time"

	"github.com/sqllock/sqllock/internal/background"
	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/leases"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/strategies/internal/sessions"
)

// Heartbeat is how often a session is asked whether it lives, so that its holder
// hears within a second that it does not.
const Heartbeat = 500 * time.Millisecond

// A Client is a driver.Client but for Acquire.
type Client struct {
	Store    *store.Store
	Tasks    *background.Group
	Leases   *leases.Table
	Signals  *sessions.Manager
	queues   queues
	strategy string
}

// Open returns a client for a strategy. One that keeps locks in sessions needs
// a server, and a connection beside the shared one and the application's.
func Open(db *sqldb.DB, strategy string, inSessions bool) (*Client, error) {
	s, minimum := store.Of(db), 1
	if inSessions && s.Mistake() == nil {
		minimum = 3
		if s.Dialect().Has(dialect.SingleWriter) {
			return nil, fmt.Errorf("%w: SQLite has no locks for %s; use uniquekey", driver.ErrUnsupported, strategy)
		}
	}
	table, err := leases.Open(s, strategy, minimum)
	if err != nil {
		return nil, err
	}
	c := &Client{Store: s, Tasks: table.Tasks(), Leases: table, strategy: strategy}
	c.Signals = sessions.New(s, c.Tasks, keys.ForSignals)
	c.Leases.OnRenew = c.Signals.KeepAlive
	c.queues.clock, c.queues.local = batch.Batcher[*time.Time]{Tasks: c.Tasks, Run: c.readClock}, map[string][]*ticket{}
	return c, nil
}

// Close implements driver.Client.
func (c *Client) Close(ctx context.Context) error {
	c.Signals.StopSignals(ctx)
	c.Leases.Close(ctx)
	return nil
}

// WhySilent implements driver.Diagnoser.
func (c *Client) WhySilent() string { return c.Store.WhySilent() }
