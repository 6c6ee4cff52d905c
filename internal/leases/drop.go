package leases

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

// errSkipped is the answer for a row that another statement had locked.
var errSkipped = errors.New("sqllock: the lease's row is locked by another transaction")

// Release implements driver.Grant.
func (l *Grant) Release(ctx context.Context) error {
	if !l.released.Swap(true) {
		defer l.table.active.Add(-1)
	}
	if l.rider != nil && l.rider.Release(ctx, l.key, l.owner) {
		return nil
	}
	return l.drop(ctx)
}

func (l *Grant) drop(ctx context.Context) error {
	backoff := pause.Polling()
	batcher := &l.table.drops
	if l.once {
		batcher = &l.table.erases
	}
	for {
		if err := batcher.Do(ctx, l); !errors.Is(err, errSkipped) {
			return err
		}
		if err := backoff.Wait(ctx); err != nil {
			return err
		}
	}
}

// forget drops, in the background, a row that nobody is going to use.
func (l *Grant) forget() {
	l.table.tasks.Go(func(ctx context.Context) { pause.Insist(ctx, l.ttl, driver.ErrUnavailable, l.drop) })
}

// abandon is forget for a row whose statement went unanswered. It tries again
// later, as that statement may still be waiting for the row.
func (l *Grant) abandon() {
	l.forget()
	l.table.tasks.Go(func(ctx context.Context) {
		if pause.For(ctx, min(l.ttl/2, 1500*time.Millisecond)) == nil {
			l.forget()
		}
	})
}

func (t *Table) dropAll(ctx context.Context, calls []*batch.Call[*Grant]) {
	keys, owners := columns(items(calls))
	start := time.Now()
	var (
		count   int64
		dropped map[string]bool // by owner; MySQL tells only the count
		rows    map[string]Row
		unsure  bool // an earlier try may have worked
	)
	err := t.store.Vital(ctx, func(c *store.Conn) (err error) {
		defer func() { unsure = unsure || store.Is(err, store.Broken) }()
		count, dropped, err = t.execDrop(ctx, c, calls[0].Item.once, keys, owners)
		if err == nil && count < int64(len(calls)) {
			rows, err = readRows(ctx, c, inspect, keys)
		}
		return err
	})
	if store.Is(err, store.LockTimeout) {
		err = errSkipped
	}
	if err != nil || count == int64(len(calls)) {
		batch.Answer(calls, err)
		return
	}
	for _, call := range calls {
		l := call.Item
		switch row := rows[l.key]; {
		case dropped[l.owner], row.Owner == l.owner && row.Expires == 0:
			call.Answer(nil)
		case row.Owner == l.owner:
			call.Answer(errSkipped)
		case row.Owner == Evicted+l.owner:
			// The holder has heard, so the key need not wait for its expiry.
			(&Grant{table: t, key: l.key, owner: row.Owner, ttl: l.ttl}).forget()
			call.Answer(l.lost(row))
		case unsure, dropped == nil && count > 0 && row.Age() <= time.Since(start):
			call.Answer(nil) // ours until now, and already taken again or reaped
		default:
			call.Answer(l.lost(row))
		}
	}
}

func (t *Table) execDrop(ctx context.Context, c *store.Conn, once bool, keys stmt.Bytes, owners stmt.Texts) (int64, map[string]bool, error) {
	if once {
		r, err := c.Exec(ctx, erase, keys, owners)
		return r.Rows, nil, err
	}
	if t.store.Dialect().Has(dialect.InsertID) {
		r, err := c.Exec(ctx, drop, keys, owners)
		return r.Rows, nil, err
	}
	dropped := make(map[string]bool, len(keys))
	err := c.Query(ctx, drop, func(scan store.Scan) error {
		var owner string
		var unused sql.NullString
		err := scan(&owner, &unused)
		dropped[owner] = true
		return err
	}, keys, owners)
	return int64(len(dropped)), dropped, err
}
