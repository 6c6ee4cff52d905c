package locks

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
)

func init() { proc.Register("holder", hold) }

// hold keeps a key until it is lost.
func hold(args []string) error {
	url, strategy, key := args[0], args[1], args[2]
	db, err := dburl.Open(url)
	if err != nil {
		return err
	}
	defer db.Close()
	d, err := db.Strategy(strategy)
	if err != nil {
		return err
	}
	l, err := lock.New(d, lock.WithTTL(shortTTL))
	if err != nil {
		return err
	}
	err = l.Do(context.Background(), key, func(ctx context.Context) error {
		lease, _ := lock.FromContext(ctx)
		token, err := lease.Token(ctx)
		if err != nil {
			return err
		}
		fmt.Println("holding", token)
		<-ctx.Done()
		return nil
	})
	fmt.Println("lost:", errors.Is(err, lock.ErrLost))
	return l.Close(context.Background())
}

func startHolder(t *testing.T, tg target.Target, key string) (*proc.Process, int64) {
	p := proc.Start(t, "holder", tg.URL(), tg.Strategy, key)
	token, err := strconv.ParseInt(strings.TrimPrefix(p.Expect("holding ", patience), "holding "), 10, 64)
	require.NoError(t, err)
	return p, token
}

// requireTokenAbove returns the lease's token.
func requireTokenAbove(t *testing.T, lease *lock.Lease, earlier int64) int64 {
	t.Helper()
	token, err := lease.Token(t.Context())
	require.NoError(t, err)
	require.Greater(t, token, earlier)
	return token
}

// acquireWithinTTL judges by a try that is sent after the time is up: the wait's own
// last answer may be older than that.
func acquireWithinTTL(t *testing.T, l *lock.Locker, key string) *lock.Lease {
	t.Helper()
	lease, err := l.Acquire(t.Context(), key, lock.WithWait(shortTTL+time.Second))
	if errors.Is(err, lock.ErrBusy) {
		lease, err = l.TryAcquire(t.Context(), key)
	}
	require.NoError(t, err)
	return lease
}

func TestHolderProcess(t *testing.T) {
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		c := tg.Connect(t)
		successor := c.Locker(t)

		parallel(t, "killed", func(t *testing.T, key string) {
			holder, token := startHolder(t, tg, key)
			requireBusy(t, successor, key)
			holder.Kill()
			requireTokenAbove(t, acquireWithinTTL(t, successor, key), token)
		})

		parallel(t, "frozen", func(t *testing.T, key string) {
			holder, token := startHolder(t, tg, key)
			requireBusy(t, successor, key)
			// Frozen in the middle of a write, a process would keep SQLite's one
			// write lock. There, this transaction has it meanwhile.
			tx, err := c.BeginTx(t.Context(), nil)
			require.NoError(t, err)
			holder.Stop()
			require.NoError(t, tx.Rollback())
			lease := acquireWithinTTL(t, successor, key)
			requireTokenAbove(t, lease, token)

			holder.Continue()
			require.Equal(t, "lost: true", holder.Expect("lost:", patience))
			require.NoError(t, holder.Wait())
			requireBusy(t, c.Locker(t), key) // its release freed nothing
			require.NoError(t, lease.Release(t.Context()))
		})
	})
}
