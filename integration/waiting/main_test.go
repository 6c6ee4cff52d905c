// Package waiting tests what waiters cost the server, and that each gets its turn.
package waiting

import (
	"cmp"
	"context"

	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
)

const key = "k"

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func bounded(t testing.TB) context.Context { return await.Within(t, 3*time.Minute) }

// instance returns a locker on a pool of its own, as one process would have.
func instance(t testing.TB, tg target.Target, opts ...lock.Option) *lock.Locker {
	c := tg.Connect(t, sqldb.WithoutReaper())
	c.SetMaxIdleConns(8)
	return c.Locker(t, opts...)
}

// together starts n goroutines, and returns a function that waits for them.
func together(t testing.TB, n int, fn func(i int) error) (wait func()) {
	results := await.Together(n, fn)
	return func() { require.NoError(t, cmp.Or(results()...)) }
}

func awaitTickets(t testing.TB, observer target.Client, n int) {
	after, before := keys.Children(key, keys.Ticket)
	await.Until(t, "the waiters have their tickets", func() bool {
		return observer.Int(t, "SELECT count(*) FROM sqllock_locks WHERE lock_key > ? AND lock_key < ? AND expire_time > 0", after, before) >= int64(n)
	})
}
