package sqllock

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/inventory"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/sqldb"
)

// Check is for a readiness probe. It writes nothing, needs no connection of the pool, and
// returns within two seconds. Its error names the cause:
//
//   - The database does not answer, which is [lock.ErrUnavailable], or takes no writes.
//   - The tables are missing or old, which is [sqldb.ErrNoSchema].
//   - Run has stopped or is stopping, or the last round of its scheduler or its queue failed.
//   - The client is closed, which is [lock.ErrClosed].
//
// A client that never calls Run, such as one that only enqueues, is ready.
func (c *Client) Check(ctx context.Context) error {
	if err := c.checkRunning(); err != nil {
		return err
	}
	brief, cancel := context.WithTimeout(ctx, pause.Stalled)
	defer cancel()
	switch err := requireSchema(brief, c.DB); {
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w: it did not answer in time: %w", lock.ErrUnavailable, err)
	case err != nil:
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	var failures []error
	for _, loop := range slices.Sorted(maps.Keys(c.failing)) {
		failures = append(failures, fmt.Errorf("sqllock: %s is failing: %w", loop, c.failing[loop]))
	}
	return errors.Join(failures...)
}

func (c *Client) checkRunning() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.closing:
		return errClosed
	case c.run != nil && c.run.ctx.Err() != nil:
		return fmt.Errorf("sqllock: the scheduler and the task queue have stopped: %w", context.Cause(c.run.ctx))
	}
	return nil
}

// noteRound is told how each round of a loop went.
func (c *Client) noteRound(loop string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err == nil {
		delete(c.failing, loop)
	} else {
		c.failing[loop] = err
	}
}

// requireSchema goes by what exists, as the application needs no right on the version table.
func requireSchema(ctx context.Context, db *sqldb.DB) error {
	s := store.Of(db)
	var existing inventory.Inventory
	err := s.Run(ctx, func(c *store.Conn) (err error) {
		if s.Dialect().Has(dialect.Sessions) {
			err = c.Ping(ctx) // which finds a server that has stopped taking writes
		}
		if err == nil {
			existing, err = inventory.Take(ctx, c, s.Dialect())
		}
		return err
	})
	if err != nil {
		return err
	}
	if version, missing := existing.Version(migrations.Files, s.Dialect()); len(missing) > 0 {
		return fmt.Errorf("%w: the schema is at version %d, and lacks %.200s", sqldb.ErrNoSchema, version, strings.Join(missing, ", "))
	}
	return nil
}
