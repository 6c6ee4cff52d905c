package leases

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

const (
	// renewalSize keeps a statement within every server's limit on parameters.
	renewalSize = 2048
	// skipPatience is how long a renewal keeps trying for rows that are locked.
	skipPatience = 50 * time.Millisecond
)

// Renew implements driver.Grant. The locker calls it for a grant that was slow in
// coming, so the row may expire just as it is renewed. A writer that saw it expired
// can then clear the readers' marker, which a reader therefore places again.
func (l *Grant) Renew(ctx context.Context) error {
	err := Renew(ctx, []*Grant{l})[0]
	if err != nil || l.shares == "" {
		return err
	}
	err = l.table.mark(ctx, l.shares, l)
	if errors.Is(err, driver.ErrBusy) {
		return fmt.Errorf("%w: a writer took the key before its row was renewed", driver.ErrLost)
	}
	return err
}

// TTL returns how long each renewal lasts.
func (l *Grant) TTL() time.Duration { return l.ttl }

// Group implements driver.Grouped.
func (l *Grant) Group() driver.Group { return group{l.table, l.ttl} }

// row finds the lease inside a grant that embeds it.
func (l *Grant) row() *Grant { return l }

type group struct {
	table *Table
	ttl   time.Duration
}

func (group) RenewAll(ctx context.Context, grants []driver.Grant) []error {
	leases := make([]*Grant, len(grants))
	for i, g := range grants {
		leases[i] = g.(interface{ row() *Grant }).row()
	}
	return Renew(ctx, leases)
}

// Renew renews leases of one table and one TTL.
func Renew(ctx context.Context, leases []*Grant) []error {
	if notify := leases[0].table.OnRenew; notify != nil {
		notify(leases[0].ttl)
	}
	return renewSince(ctx, leases, time.Now())
}

func renewSince(ctx context.Context, leases []*Grant, start time.Time) []error {
	errs := make([]error, 0, len(leases))
	for chunk := range slices.Chunk(leases, renewalSize) {
		errs = append(errs, chunk[0].table.renew(ctx, chunk, start)...)
	}
	// On InnoDB every rival's try locks the row for a moment. With enough of
	// them, the locker's few retries could all be skipped.
	var skipped []*Grant
	for i, err := range errs {
		if errors.Is(err, errSkipped) {
			skipped = append(skipped, leases[i])
		}
	}
	if len(skipped) == 0 || time.Since(start) > skipPatience || pause.For(ctx, pause.Jitter(2*time.Millisecond)) != nil {
		return errs
	}
	again := renewSince(ctx, skipped, start)
	for i, err := range errs {
		if errors.Is(err, errSkipped) {
			errs[i], again = again[0], again[1:]
		}
	}
	return errs
}

func (t *Table) renew(ctx context.Context, leases []*Grant, start time.Time) []error {
	keys, owners := columns(leases)
	ttl := leases[0].ttl
	var rows map[string]Row
	err := t.store.Urgent(ctx, func(c *store.Conn) error {
		r, err := c.Exec(ctx, renew, keys, owners, ttl.Microseconds())
		rows = nil
		if err == nil && r.Rows < int64(len(leases)) {
			rows, err = readRows(ctx, c, inspect, keys)
		}
		return err
	})

	errs := make([]error, len(leases))
	for i, l := range leases {
		switch row := rows[l.key]; {
		case err != nil || rows == nil:
			errs[i] = err
		case !row.heldBy(l):
			errs[i] = l.lost(row)
		case time.Duration(row.Expires-row.Now)*time.Microsecond < ttl-time.Since(start):
			errs[i] = errSkipped
		}
	}
	return errs
}
