package fencerow

import (
	"context"
	"hash/crc32"
	"slices"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
)

// A guard labels its transaction, so that a later holder can find and end it. On
// InnoDB the label is in the row. On Postgres it is a shared advisory lock, which
// blocks nobody and shows in pg_locks. Each takes a place in the server's lock
// table, so after maxLabels a transaction's keys share one label.
const maxLabels = 16

// anyKey is the key tag of the shared label, and of a txlock.
const anyKey = -1

var ownSession = statement("own_session", dialect.LockTable)

// A row is a key to lock. It has no Holder if the lock is a txlock.
type row struct {
	held.Key
	// seizes means that it is a txlock which has to keep leases out.
	seizes bool
	// guarded means that a lease has locked the row just before, so it must not queue at the entry row.
	guarded bool
	// session is set if the key has the shared label, by which a guard cannot
	// find its own transaction.
	session int64
}

// labelRow names the holder on InnoDB while the key's own row must stay unchanged.
func (r row) labelRow() []byte { return []byte(keys.Child(r.Name, keys.Reader, "!")) }

// ownTags identify the acquisition. An odd owner tag is a writer's.
func (r row) ownTags() (key, owner int64) {
	key, owner = tagOf(r.Name), int64(crc32.ChecksumIEEE([]byte(r.ID))>>2<<1)
	if !r.Shared {
		owner++
	}
	return key, owner
}

// tags are the label that locking the row takes.
func (r row) tags() (key, owner int64) {
	key, owner = r.ownTags()
	switch {
	case !r.Leased():
		return anyKey, -1
	case r.session != 0:
		return anyKey, owner & 1
	}
	return key, owner
}

// shareLabel gives the shared label to the rows beyond the transaction's limit.
func (t Tx) shareLabel(ctx context.Context, rows []row) error {
	own := max(maxLabels-t.Labels, 0)
	if len(rows) <= own || !slices.ContainsFunc(rows[own:], row.Leased) || !ownSession.In(t.Store.Dialect()) {
		return nil
	}
	var session int64
	err := t.Query(ctx, ownSession, store.Into(&session))
	for i := own; i < len(rows); i++ {
		rows[i].session = session
	}
	return err
}
