package leases

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

// Readers each have a row of their own. While any may be live, the key's own
// row is a marker that never expires, so writers need not look for them.
//
// A reader commits its row and then gives the marker a new owner. A writer reads
// the marker's owner, finds no reader, and then drops the marker by that owner.
// So the writer sees the reader's row, or its drop misses, or the reader finds
// the writer's row in place of the marker.

// Share takes key alongside other readers.
func (t *Table) Share(ctx context.Context, key, owner string, ttl time.Duration) (*Grant, error) {
	if err := pastReservation(ctx, func() error { return t.mark(ctx, key, nil) }); err != nil {
		return nil, err
	}
	l, err := t.TakeOnce(ctx, keys.Child(key, keys.Reader, owner), owner, ttl)
	if err != nil {
		return nil, err
	}
	l.shares = key
	if err := pastReservation(ctx, func() error { return t.mark(ctx, key, l) }); err != nil {
		l.forget()
		t.active.Add(-1)
		return nil, final(err)
	}
	return l, nil
}

// mark places the marker for a reader or, without one, only looks for a writer.
func (t *Table) mark(ctx context.Context, key string, reader *Grant) error {
	for {
		var rows map[string]Row
		run := t.store.Vital
		// A txlock can keep the statement waiting, on InnoDB for a second, and renewals need a connection.
		if _, stuck := t.stuck.Load(key); reader != nil && (stuck || t.store.Dialect().Has(dialect.SessionLimits)) {
			run = t.store.Quick
		}
		err := run(ctx, func(c *store.Conn) (err error) {
			step := func() (err error) {
				if reader != nil {
					_, err = c.Exec(ctx, markShared, []byte(key), rand.Text())
				}
				if err == nil {
					rows, err = readRows(ctx, c, inspect, stmt.Bytes{key})
				}
				return err
			}
			if reader == nil || !t.store.Dialect().Has(dialect.SingleWriter) {
				return step()
			}
			// A token from the reader's own row could be below that of a writer
			// who came and went before the marker was placed.
			return c.Tx(ctx, 0, func() error {
				return withTokens(ctx, c, []*Grant{reader}, func(*store.Conn) error { return step() })
			})
		})
		switch row := rows[key]; {
		case store.Is(err, store.LockTimeout): // readers queue on the marker, and a txlock never has that
			if rows, err = t.Inspect(ctx, stmt.Bytes{key}); err != nil {
				return err
			} else if !rows[key].Shared() {
				return t.noteStuck(key)
			}
		case err != nil:
			return err
		case row.Live() && !row.Shared():
			return Busy{row}
		case row.Shared() || reader == nil:
			return nil
		}
	}
}

func hasReaders(ctx context.Context, q store.Querier, key string) (found bool, err error) {
	after, before := keys.Children(key, keys.Reader)
	err = q.Query(ctx, anyLive, store.Into(&found), after, before)
	return found, err
}

// Own takes key for a writer, clearing a marker that no reader stands behind.
func (t *Table) Own(ctx context.Context, key, owner string, ttl time.Duration) (*Grant, error) {
	l := &Grant{table: t, key: key, owner: owner, ttl: ttl}
	for {
		err := pastReservation(ctx, func() error { return t.take(ctx, l) })
		busy, ok := errors.AsType[Busy](err)
		switch {
		case ok && !busy.Live():
			continue // the row has gone since it was in the way, and may have been a marker
		case !ok || !busy.Shared():
			return l.settle(err)
		}
		if cleared, err := t.clearMarker(ctx, busy.Row); !cleared {
			return l.settle(cmp.Or[error](err, busy))
		}
	}
}

// clearMarker drops a marker unless it has live readers. It reports true also
// when the marker has since been replaced.
func (t *Table) clearMarker(ctx context.Context, marker Row) (bool, error) {
	var read bool
	err := t.store.Vital(ctx, func(c *store.Conn) (err error) {
		read, err = hasReaders(ctx, c, marker.Key)
		return err
	})
	if err != nil || read {
		return false, err
	}
	if err := (&Grant{table: t, key: marker.Key, owner: marker.Owner, ttl: time.Second}).drop(ctx); err != nil && !errors.Is(err, driver.ErrLost) {
		return false, err
	}
	return true, nil
}
