package pool

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
)

func TestTransactionsThatFillThePoolGetTheirKeys(t *testing.T) {
	each(t, dburl.Strategies, flavours, 4, func(t *testing.T, a *app) {
		l := a.locker(t)
		txs := a.open(t, a.size)
		onlyTransactions := func() bool { return len(a.sessions(t, txs...)) == 0 }

		ctx := await.Bounded(t)
		require.NoError(t, await.All(len(txs), func(i int) error { return l.Do(ctx, fmt.Sprint("key", i), target.Nothing) })())

		lease := acquire(t, l, "long", lock.WithTTL(shortTTL))
		require.ErrorIs(t, a.other.Locker(t).Do(t.Context(), "long", target.Nothing, lock.WithWait(shortTTL*5/4)), lock.ErrBusy)
		require.NoError(t, lease.Release(t.Context()))
		require.NoError(t, l.Close(await.Bounded(t)))
		await.Until(t, "Close has left no connection beside the pool", onlyTransactions)
		for _, tx := range txs {
			require.NoError(t, tx.commit())
		}
	})
}
