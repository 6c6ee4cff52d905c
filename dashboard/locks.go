package dashboard

import (
	"context"
	"slices"

	"github.com/sqllock/sqllock/admin"
)

// maxHolders is how many of a key's readers or permits are named.
const maxHolders = 5

// A lockRow is a key, as its longest holder has it, with the other holders.
type lockRow struct {
	admin.Lock
	Others  []string
	Unnamed int
}

func loadLocks(ctx context.Context, rd *reader, v *view) error {
	if key := v.Get("key"); key != "" {
		locks, err := admin.Holders(ctx, rd.db, v.Namespace(), key)
		v.Locks = lockRows(locks)
		return err
	}
	locks, next, err := admin.Find(ctx, rd.db, admin.Query{Namespace: v.Namespace(), Contains: v.Get("q"), From: v.Get("from"), Limit: pageSize})
	v.Locks = lockRows(locks)
	if next != "" {
		v.Next = v.With("from", next)
	}
	return err
}

func describeHolders(ctx context.Context, c *change) error {
	locks, err := admin.Holders(ctx, c.db, c.Namespace(), c.Get("key"))
	c.Locks, c.NeedsForce = lockRows(locks), slices.ContainsFunc(locks, admin.Lock.NeedsForce)
	if slices.ContainsFunc(locks, func(l admin.Lock) bool { return !l.Evicted }) {
		c.Seen = locks[0].Version
	}
	return err
}

func release(ctx context.Context, c *change) (string, error) {
	_, err := admin.Release(ctx, c.db, admin.Eviction{Namespace: c.Namespace(), Key: c.Get("key"), Force: c.Form.Has("force"), IfVersion: c.Seen})
	return "the lock " + c.named("key") + " was taken from its holders.", err
}

func lockRows(locks []admin.Lock) (rows []lockRow) {
	index := map[[3]string]int{}
	for _, l := range locks {
		id := [3]string{l.Namespace, l.Key, l.Strategy}
		i, seen := index[id]
		if !seen {
			index[id], rows = len(rows), append(rows, lockRow{Lock: l})
			continue
		}
		if l.Mode == admin.Permit { // the first permit shows as exclusive
			rows[i].Mode = admin.Permit
		}
		if len(rows[i].Others)+1 < maxHolders {
			rows[i].Others = append(rows[i].Others, l.Holder)
		} else {
			rows[i].Unnamed++
		}
	}
	return rows
}
