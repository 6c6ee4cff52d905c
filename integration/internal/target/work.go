package target

import (
	"context"
	"database/sql"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/lock"
)

// Nothing is work that does nothing.
func Nothing(context.Context) error { return nil }

// NothingIn is Nothing in a transaction.
func NothingIn(context.Context, *sql.Tx) error { return nil }

// Numbered returns n names, made by putting 0, 1 and so on into format.
func Numbered(format string, n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf(format, i))
	}
	return names
}

// Acquire waits for key, and fails the test if it does not come.
func Acquire(t testing.TB, l *lock.Locker, key string, opts ...lock.Option) *lock.Lease {
	t.Helper()
	lease, err := l.Acquire(t.Context(), key, append(opts, lock.WithWait(await.Patience))...)
	require.NoError(t, err)
	return lease
}
