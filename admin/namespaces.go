package admin

import (
	"context"
	"slices"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/sqldb"
)

var (
	nextLockNamespace = statement("next_lock_namespace")
	nextWorkNamespace = statement("next_work_namespace")
)

// Namespaces returns, by name, up to limit namespaces that have locks, jobs, tasks or
// unsettled requests. The empty namespace is not among them.
func Namespaces(ctx context.Context, db *sqldb.DB, limit int) (names []string, err error) {
	ofRequests, err := idempotency.Namespaces(ctx, db)
	if err != nil {
		return nil, err
	}
	err = store.Of(db).Run(ctx, func(c *store.Conn) error {
		ofWork, err := walkNamespaces(ctx, c, limit, nextWorkNamespace)
		if err != nil {
			return err
		}
		ofLocks, err := walkNamespaces(ctx, c, limit, nextLockNamespace, []byte(keys.Within("", "")))
		names = slices.Concat(ofWork, ofLocks, ofRequests)
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	names = slices.Compact(names)
	return names[:min(len(names), max(limit, 0))], nil
}

// walkNamespaces reads one key of each namespace, and jumps over the rest.
func walkNamespaces(ctx context.Context, c *store.Conn, limit int, next *stmt.Statement, args ...any) (names []string, err error) {
	after := []byte{0}
	// A plain key can look like one in a namespace. The bound keeps many of those from costing a query each.
	for step := 0; len(names) < limit && step < 2*limit+2; step++ {
		var found []string
		if err := c.Query(ctx, next, store.Collect(&found), append([]any{after}, args...)...); err != nil || len(found) == 0 {
			return names, err
		}
		key := slices.Min(found)
		name, _ := keys.Decode(key)
		if name != "" {
			names = append(names, name)
		}
		low, high := keys.Namespace(name)
		after = high
		if key < string(low) || key > string(high) {
			after = []byte(key)
		}
	}
	return names, nil
}
