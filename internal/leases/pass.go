package leases

import (
	"context"
	"fmt"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

var pass = statement("pass", dialect.Sessions)

// Pass gives the row to a new owner with one commit, and ends l. If it returns no
// lease, l has yet to be released. SQLite cannot pass, as it draws a token with each row.
func (l *Grant) Pass(ctx context.Context, owner string) (*Grant, error) {
	t := l.table
	// With several hot keys, the batches' shared commits do better.
	if !t.passing.CompareAndSwap(false, true) {
		return nil, nil
	}
	defer t.passing.Store(false)

	next := &Grant{table: t, key: l.key, owner: owner, ttl: l.ttl}
	var passed, unsure bool
	err := t.store.Vital(ctx, func(c *store.Conn) error {
		r, err := c.Exec(ctx, pass, []byte(l.key), l.owner, owner, l.ttl.Microseconds())
		passed, unsure = r.Rows > 0, unsure || store.Is(err, store.Broken)
		return err
	})
	switch {
	case passed:
		l.released.Store(true) // next takes its place in the count of active rows
		return next, nil
	case unsure && err != nil: // the row is l's or next's, and a release of l alone might call that a loss
		next.abandon()
		return nil, fmt.Errorf("%w: passing the lock on: %w", driver.ErrUnavailable, err)
	}
	return nil, nil // the release will meet the cause, and name it
}
