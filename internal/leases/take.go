package leases

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sqllock/sqllock/internal/batch"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/host"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

// Busy is driver.ErrBusy with the row that was in the way, if it was seen.
type Busy struct{ Row }

func (Busy) Error() string { return driver.ErrBusy.Error() }
func (Busy) Unwrap() error { return driver.ErrBusy }

// errLocked sends a call out of its batch: some row in it is locked by a
// transaction that is in no hurry.
var errLocked = errors.New("sqllock: a row is locked")

// Take writes the row for key unless a live one is there.
func (t *Table) Take(ctx context.Context, key, owner string, ttl time.Duration) (*Grant, error) {
	l := &Grant{table: t, key: key, owner: owner, ttl: ttl}
	return l.settle(t.take(ctx, l))
}

// TakeOnce is Take for a key that is never used again. Its row is deleted on
// release even on InnoDB, so that a search of its range meets no dead rows.
func (t *Table) TakeOnce(ctx context.Context, key, owner string, ttl time.Duration) (*Grant, error) {
	l := &Grant{table: t, key: key, owner: owner, ttl: ttl, once: erase.In(t.store.Dialect())}
	return l.settle(t.take(ctx, l))
}

// take is one try. The last must be followed by settle.
func (t *Table) take(ctx context.Context, l *Grant) error {
	t.active.Add(1)
	err := l.takeByRider(ctx)
	if errors.Is(err, errors.ErrUnsupported) {
		err = t.takeRow(ctx, l)
	}
	if err != nil {
		t.active.Add(-1)
	}
	return err
}

func (t *Table) takeRow(ctx context.Context, l *Grant) error {
	err := errLocked
	if _, stuck := t.stuck.Load(l.key); !stuck && !t.store.ForTxlock() {
		err = t.takes.Do(ctx, l)
	}
	if errors.Is(err, errLocked) {
		err = t.takeAlone(ctx, l)
	}
	return err
}

// takeAlone keeps a locked row off the connection that renewals depend on, and out of other callers' batches.
func (t *Table) takeAlone(ctx context.Context, l *Grant) error {
	answers, err := t.write(ctx, t.store.Run, []*Grant{l})
	if store.Is(err, store.LockTimeout) {
		err = t.noteStuck(l.key)
	}
	return cmp.Or(err, answers[0])
}

// noteStuck is for a row that stays locked, as a txlock's does. It returns
// driver.ErrBusy, and not a Busy, which a caller might think worth another try at once.
func (t *Table) noteStuck(key string) error {
	if _, known := t.stuck.LoadOrStore(key, nil); !known {
		time.AfterFunc(time.Minute, func() { t.stuck.Delete(key) })
	}
	return driver.ErrBusy
}

// refuseLive answers the calls whose rows are live, and returns the others. InnoDB would
// keep those rows locked, and their holders from renewing, while the batch waits for a txlock's.
func (t *Table) refuseLive(ctx context.Context, calls []*batch.Call[*Grant]) (rest []*batch.Call[*Grant]) {
	var keys stmt.Bytes
	for _, call := range calls {
		keys = append(keys, call.Item.key)
	}
	var rows map[string]Row
	err := t.store.Vital(ctx, func(c *store.Conn) (err error) {
		rows, err = readRows(ctx, c, inspect, keys)
		return err
	})
	for _, call := range calls {
		if row := rows[call.Item.key]; err != nil || row.Live() {
			call.Answer(cmp.Or[error](err, Busy{row}))
		} else {
			rest = append(rest, call)
		}
	}
	return rest
}

func (t *Table) takeAll(ctx context.Context, calls []*batch.Call[*Grant]) {
	if len(calls) > 1 && t.store.Dialect().Has(dialect.GapLocks) {
		calls = t.refuseLive(ctx, calls)
		if len(calls) == 0 {
			return
		}
	}
	// InnoDB locks rows in the order given, so all batches give one order.
	slices.SortStableFunc(calls, func(a, b *batch.Call[*Grant]) int { return strings.Compare(a.Item.key, b.Item.key) })
	var now, later []*batch.Call[*Grant]
	var items []*Grant
	for i, call := range calls {
		if i > 0 && calls[i-1].Item.key == call.Item.key {
			later = append(later, call) // an upsert cannot name a row twice
		} else {
			now, items = append(now, call), append(items, call.Item)
		}
	}
	start := time.Now()
	answers, err := t.write(ctx, t.store.Vital, items)
	if len(items) == 1 && time.Since(start) > Reservation && t.store.Dialect().Has(dialect.GapLocks) {
		_ = t.noteStuck(items[0].key) // it may have outwaited a txlock
	}
	switch {
	case !store.Is(err, store.LockTimeout):
	case len(items) == 1 && t.store.Dialect().Has(dialect.SessionLimits): // a whole second has passed
		err = t.noteStuck(items[0].key)
	default:
		err = errLocked
	}
	for i, call := range now {
		call.Answer(cmp.Or(err, answers[i]))
	}
	if len(later) > 0 {
		t.takeAll(ctx, later)
	}
}

// settle cleans up after a statement that may yet take effect.
func (l *Grant) settle(err error) (*Grant, error) {
	switch {
	case err == nil:
		return l, nil
	case l.unsure.Load():
		l.abandon()
		return nil, final(err)
	}
	return nil, err
}

// final is for a take whose row is being dropped in the background. That would drop the row
// of another try by the same owner too, so the error must not be a Busy, which invites one.
func final(err error) error {
	if errors.Is(err, driver.ErrBusy) {
		return driver.ErrBusy
	}
	return err
}

func (t *Table) undoTake(l *Grant, err error) {
	switch {
	case err == nil:
		l.forget()
	case l.unsure.Load():
		l.abandon()
	}
}

// write returns an answer for each lease, unless it fails for all of them.
// Repeating it is safe: a row that an earlier try wrote is known by its owner.
func (t *Table) write(ctx context.Context, run store.Runner, leases []*Grant) ([]error, error) {
	ttls := make(stmt.Ints, len(leases))
	for i, l := range leases {
		ttls[i] = l.ttl.Microseconds()
	}
	keys, owners := columns(leases)
	first := append(stmt.Ints{1}, make(stmt.Ints, len(leases)-1)...)

	var rows map[string]Row
	var all bool
	upsert := func(c *store.Conn) error {
		r, err := c.Exec(ctx, take, keys, owners, ttls, host.Label(), first)
		if err != nil {
			return err
		}
		all = r.Rows == int64(len(leases))
		if t.store.Dialect().Has(dialect.InsertID) {
			all = r.ID == 1
		}
		if !all {
			rows, err = readRows(ctx, c, inspect, keys)
		}
		return err
	}
	err := run(ctx, func(c *store.Conn) (err error) {
		all = false // an earlier try may have won them and then failed to commit
		if !t.store.Dialect().Has(dialect.SingleWriter) {
			err = upsert(c)
		} else {
			rows, err = readRows(ctx, c, inspect, keys)
			if err == nil && anyFree(rows, keys) {
				err = c.Tx(ctx, 0, func() error { return withTokens(ctx, c, leases, upsert) })
			}
		}
		if store.Is(err, store.Broken) {
			for _, l := range leases {
				l.unsure.Store(true)
			}
		}
		return err
	})

	answers := make([]error, len(leases))
	for i, l := range leases {
		if row := rows[l.key]; !all && !row.heldBy(l) {
			answers[i] = Busy{row}
		}
	}
	return answers, err
}

// anyFree lets SQLite answer "busy" without queueing for its one write lock.
func anyFree(rows map[string]Row, keys []string) bool {
	return slices.ContainsFunc(keys, func(key string) bool { return !rows[key].Live() })
}

// withTokens draws SQLite's tokens now. Later, the holder may be inside a
// transaction of its own, which would block the draw.
func withTokens(ctx context.Context, c *store.Conn, leases []*Grant, upsert func(*store.Conn) error) error {
	if err := upsert(c); err != nil {
		return err
	}
	first, err := AdvanceTokens(ctx, c, leases[0].table.store.Dialect(), len(leases))
	for i, l := range leases {
		l.token.Store(first + int64(i))
	}
	return err
}
