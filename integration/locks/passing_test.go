package locks

import (
	"crypto/rand"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/sqldb"
)

func TestPassingARow(t *testing.T) {
	target.Each(t, target.Databases(direct...), func(t *testing.T, tg target.Target) {
		proxied, network := tg.Proxied(t)
		other := tg.Connect(t, sqldb.WithoutReaper())
		client, err := proxied.Connect(t, sqldb.WithoutReaper()).Driver.Open()
		require.NoError(t, err)
		ctx := t.Context()
		defer client.Close(ctx)
		pass := func(heir string, meanwhile func()) (driver.Grant, error) {
			g, err := client.Acquire(ctx, driver.Request{Key: "k", ID: rand.Text(), TTL: time.Hour, Wait: time.Second})
			require.NoError(t, err)
			meanwhile()
			return g.(driver.Passable).Pass(ctx, heir)
		}

		// On a busy machine the window for passing may have closed, and the row is released.
		var next driver.Grant
		var lost <-chan struct{}
		var heir string
		await.Until(t, "a row passes", func() bool {
			heir = rand.Text()
			next, err = pass(heir, func() { lost = network.LoseReply([]byte(heir)) })
			require.NoError(t, err)
			return next != nil
		})
		await.Value(t, lost)
		require.EqualValues(t, 1, other.Int(t, "SELECT count(*) FROM sqllock_locks WHERE owner = ?", heir))
		requireBusy(t, other.Locker(t), "k")
		require.NoError(t, next.Release(ctx))

		for range 10 {
			next, err = pass(rand.Text(), func() { other.MustExec(t, "UPDATE sqllock_locks SET owner = 'successor'") })
			requireOnly(t, err, lock.ErrLost)
			require.Nil(t, next)
			other.MustExec(t, "DELETE FROM sqllock_locks")
		}
	})
}
