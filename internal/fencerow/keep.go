package fencerow

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

var versions = statement("versions", dialect.Sessions)

// KeepThrough calls undo, a rollback to a savepoint that may give up the rows of
// keys, and locks them again. It returns ErrStaleSnapshot unless it can tell that
// no other transaction has had one of them in between.
func (t Tx) KeepThrough(ctx context.Context, all []held.Key, undo func() error) error {
	rows := rowsOf(all)
	if t.Store.Dialect().Has(dialect.SingleWriter) || len(rows) == 0 { // the write lock stays
		return undo()
	}
	if _, err := t.findOwnLeases(ctx, rows, all); err != nil {
		return err
	}
	before, knownBefore := t.committedVersions(ctx, rows)
	if err := undo(); err != nil {
		return err
	}
	t.Deadline, t.Patient, t.Restarts = time.Now(), true, true
	err := t.lockAll(ctx, rows)
	if busy, ok := errors.AsType[RowError](err); ok && errors.Is(err, driver.ErrBusy) {
		return RowError{busy.Key, ErrStaleSnapshot}
	} else if err != nil {
		return err
	}
	after, knownAfter := t.committedVersions(ctx, rows)
	for _, k := range rows {
		if !knownBefore || !knownAfter || before[k.Name] != after[k.Name] {
			return RowError{k.Name, ErrStaleSnapshot}
		}
	}
	return nil
}

// committedVersions reads on another connection, which sees none of the transaction's writes.
func (t Tx) committedVersions(ctx context.Context, rows []row) (byKey map[string]int64, known bool) {
	ctx, cancel := context.WithTimeout(ctx, pause.Slow)
	defer cancel()
	byKey = map[string]int64{}
	for chunk := range slices.Chunk(rows, keys.MaxKeys) {
		names := make(stmt.Bytes, len(chunk))
		for i, k := range chunk {
			names[i] = k.Name
		}
		err := t.Store.Vital(ctx, func(c *store.Conn) error {
			return c.Query(ctx, versions, func(scan store.Scan) error {
				var key []byte
				var version int64
				err := scan(&key, &version)
				byKey[string(key)] = version
				return err
			}, names)
		})
		if err != nil {
			return nil, false
		}
	}
	return byKey, true
}
