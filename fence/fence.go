// Package fence makes a transaction safe against its own lock having been lost.
//
// A holder can freeze, lose its lock, wake up and carry on writing. No lock
// prevents that, but the database that takes the writes can.
package fence

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/reap"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
)

//go:embed *.sql
var files embed.FS

var (
	statement = stmt.Load(files)
	write     = statement("write")
	create    = statement("create")
	ensure    = statement("ensure")
	share     = statement("share")
)

// spareWait bounds a reader's wait for a second connection, which a pool full of
// guarded transactions would never give.
const spareWait = time.Second

// Guard must be the first statement of tx, a transaction on db, and ctx must
// come from a lock. If it returns nil, tx ends before the guard of any later
// holder returns. If it returns an error, roll back: [lock.ErrLost] means that
// the lock is gone.
//
// It covers every lease in ctx, from any driver. Guarded transactions on an
// exclusive key run one at a time, and those of readers run together. A permit
// excludes nobody: it is refused as the innermost lease, and only checked as an outer one.
//
// If a former holder's transaction keeps Guard waiting for one TTL, Guard ends
// that database session or, lacking the right, returns an error that names it.
// SQLite has no sessions to end.
//
// A deadlock or serialization failure is returned wrapped, and the transaction
// can be run again under the same lease. On Postgres above READ COMMITTED, that
// is the result of waiting for a guarded transaction that commits.
func Guard(ctx context.Context, db *sqldb.DB, tx sqldb.Tx) error {
	lease, ok := ctx.Value(held.ContextKey{}).(held.Lease)
	if !ok {
		return errors.New("sqllock: fence.Guard needs the context of a lock, and this one holds none")
	}
	all := lease.Keys()
	if all[0].Permit {
		return fmt.Errorf("%w: a permit excludes nobody, so it cannot guard a transaction", lock.ErrUnsupported)
	}
	s := (*store.Store)(db)
	reap.Attach(s, all[0])

	err := verify(all)
	if err == nil {
		err = guard(ctx, s, s.In(tx), all)
	}
	return cmp.Or(verify(all), err) // a loss, not the cancellation that it caused
}

func verify(all []held.Key) error {
	for _, k := range all {
		if err := k.Verify(); err != nil {
			return err
		}
	}
	return nil
}

// guard writes before it checks. Once the row is ours, a successor that appears
// after the check still has to wait for this transaction.
func guard(ctx context.Context, s *store.Store, tx store.Querier, all []held.Key) error {
	// A key held through two lockers is written as its outermost holder. Under two
	// ids, transactions of one context would take each other for former holders.
	rows, holds := map[string]held.Key{}, map[string]held.Key{}
	for _, k := range all {
		if inner, seen := rows[k.Name]; !k.Permit && (!seen || inner.Shared || !k.Shared) {
			rows[k.Name] = k
		}
		holds[k.ID] = k // once, if re-entered
	}
	for _, name := range slices.Sorted(maps.Keys(rows)) {
		k := rows[name]
		if err := evicting(ctx, s, k, func(ctx context.Context) error { return lockRow(ctx, s, tx, k) }); err != nil {
			return err
		}
	}
	for _, k := range holds {
		if err := k.Check(ctx); err != nil {
			return err
		}
	}
	return nil
}

func lockRow(ctx context.Context, s *store.Store, tx store.Querier, k held.Key) error {
	name := []byte(k.Name)
	keyTag, ownerTag := tags(k)
	if !k.Shared || s.Dialect() == stmt.SQLite {
		_, err := tx.Exec(ctx, write, name, k.ID, keyTag, ownerTag)
		return err
	}

	// A row first made inside tx would keep the other readers out until it commits.
	brief, cancel := context.WithTimeout(ctx, spareWait)
	defer cancel()
	err := s.Quick(brief, func(c *store.Conn) error {
		_, err := c.Exec(ctx, create, name)
		return err
	})
	if err != nil && !store.Is(err, store.LockTimeout) && (brief.Err() == nil || ctx.Err() != nil) {
		return err
	}
	if s.Dialect() == stmt.MySQL {
		if _, err = tx.Exec(ctx, write, []byte(keys.Child(k.Name, keys.Reader, k.ID)), k.ID, keyTag, ownerTag); err == nil {
			_, err = tx.Exec(ctx, share, name)
		}
		return err
	}
	for locked := (store.Result{}); locked.Rows == 0; { // again if it is reaped in between
		if _, err = tx.Exec(ctx, ensure, name, keyTag, ownerTag); err == nil {
			locked, err = tx.Exec(ctx, share, name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// tags mark a guarded transaction in pg_locks. An odd owner tag is a writer's.
func tags(k held.Key) (key, owner int64) {
	key, owner = int64(crc32.ChecksumIEEE([]byte(k.Name))>>1), int64(crc32.ChecksumIEEE([]byte(k.ID))>>2<<1)
	if !k.Shared {
		owner++
	}
	return key, owner
}
