package sessions

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

// Postgres keeps every lock in one table of a fixed size. Once that is full, new
// connections and the application's own statements fail. So one process takes an
// eighth of it at most, and all of them together about a quarter.

const (
	// allowance is how many locks a client takes without a look at the table. It is
	// no more than a quarter of the table's room for that client's connections.
	allowance = 32
	// lookLasts is how long a look at the table is relied on.
	lookLasts = time.Second
)

var countAdvisory = statement("count_advisory", dialect.LockTable)

// A capacity is how many locks a client may hold, as of its last look at the table.
type capacity struct {
	mu     sync.Mutex
	limit  int64
	full   bool
	looked time.Time
}

// count counts one more lock, unless the server cannot spare it.
func (m *Manager) count(ctx context.Context, facts store.Facts) (err error) {
	ours, process := m.held.Add(1), m.store.CountAdvisory(1)
	switch {
	case m.purpose == keys.ForSignals: // each has its Need, or a connection to itself
	case process > facts.LockCapacity:
		err = fmt.Errorf("%w: this process holds %d advisory locks, as many as the server's lock table can spare; use uniquekey",
			driver.ErrFull, facts.LockCapacity)
	case ours > allowance && countAdvisory.In(m.store.Dialect()):
		err = m.checkTable(ctx, ours, int64(2*facts.LockCapacity))
	}
	if err != nil {
		m.uncount()
	}
	return err
}

func (m *Manager) uncount() {
	m.held.Add(-1)
	m.store.CountAdvisory(-1)
}

func (m *Manager) checkTable(ctx context.Context, wanted, quarter int64) error {
	c := &m.capacity
	c.mu.Lock()
	defer c.mu.Unlock()
	if age := time.Since(c.looked); age > lookLasts || wanted > c.limit && (!c.full || age > lookLasts/10) {
		var all int64
		if err := m.store.Vital(ctx, func(conn *store.Conn) error { return conn.Query(ctx, countAdvisory, store.Into(&all)) }); err != nil {
			return err
		}
		c.looked, c.full, c.limit = time.Now(), all >= quarter, m.granted.Load()
		if !c.full {
			c.limit = max(c.limit+allowance, min(wanted, c.limit+quarter-all))
		}
	}
	if wanted > c.limit {
		return fmt.Errorf("%w: the server holds %d advisory locks, as many as its lock table can spare; use uniquekey, or raise max_locks_per_transaction",
			driver.ErrFull, quarter)
	}
	return nil
}
