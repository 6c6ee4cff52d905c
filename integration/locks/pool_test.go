package locks

import (
	"context"
	"database/sql"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
)

var minimumPool = map[string]int{"uniquekey": 1, "forupdate": 3, "advisory": 3}

func withPool(t *testing.T, tg target.Target, size int) target.Client {
	c := tg.Connect(t)
	c.SetMaxOpenConns(size)
	c.SetMaxIdleConns(size)
	return c
}

// saturate has the application ask for every connection and keep what it gets,
// until the returned function is called.
func saturate(t *testing.T, db *sql.DB) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var users []<-chan error
	for range db.Stats().MaxOpenConnections + 1 {
		users = append(users, await.Go(func() error {
			conn, err := db.Conn(ctx)
			if err != nil {
				return err
			}
			<-ctx.Done()
			return conn.Close()
		}))
	}
	return func() {
		cancel()
		for _, user := range users {
			_ = await.Value(t, user) // some never got one
		}
	}
}

func TestSmallPool(t *testing.T) {
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		minimum := minimumPool[tg.Strategy]

		if minimum > 1 {
			parallel(t, "below the minimum is refused", func(t *testing.T, _ string) {
				_, err := lock.New(withPool(t, tg, minimum-1).Driver)
				requireOnly(t, err, lock.ErrUnsupported)
				require.ErrorContains(t, err, fmt.Sprint("at least ", minimum))
			})
		}

		parallel(t, "serves more holders than it has connections", func(t *testing.T, key string) {
			c := withPool(t, tg, minimum)
			l := c.Locker(t)
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			require.NoError(t, await.All(4*minimum, func(i int) error {
				return l.Do(ctx, fmt.Sprint(key, i), func(ctx context.Context) error {
					_, err := c.ExecContext(ctx, "SELECT 1")
					return err
				})
			})())

		})

		parallel(t, "nested locks work or fail at once", func(t *testing.T, key string) {
			l := withPool(t, tg, minimum).Locker(t)
			outer := target.Acquire(t, l, key)
			ctx, cancel := context.WithTimeout(outer.Context(), patience)
			defer cancel()
			for ttl, needsAnother := range map[time.Duration]bool{
				l.TTL():     tg.Strategy == "forupdate",
				2 * l.TTL(): tg.Strategy != "uniquekey",
			} {
				if err := l.Do(ctx, key+" inner", target.Nothing, lock.WithTTL(ttl)); needsAnother {
					requireOnly(t, err, lock.ErrUnsupported)
					require.ErrorContains(t, err, "enlarge the pool by one for each lock that is nested")
				} else {
					require.NoError(t, err)
				}
			}
			require.NoError(t, l.Do(ctx, key, target.Nothing), "re-entry needs no connection")
			require.NoError(t, outer.Release(t.Context()))
		})

		parallel(t, "saturated costs no lease", func(t *testing.T, key string) {
			c := withPool(t, tg, minimum)
			lease := target.Acquire(t, c.Locker(t), key, lock.WithTTL(shortTTL))
			defer saturate(t, c.DB)()
			requireBusyFor(t, shortTTL*5/4, tg.Connect(t).Locker(t), key)
			requireTokenAbove(t, lease, 0)
			require.NoError(t, lease.Release(t.Context()))
		})
	})
}

func TestHoldersThatAllNestDoNotDeadlock(t *testing.T) {
	target.Each(t, only(target.Pairs(direct...), "forupdate"), func(t *testing.T, tg target.Target) {
		l := withPool(t, tg, 4).Locker(t)
		results := make(chan error, 2)
		for i, lease := range []*lock.Lease{target.Acquire(t, l, "a"), target.Acquire(t, l, "b")} {
			go func() {
				err := l.Do(lease.Context(), fmt.Sprint("inner", i), target.Nothing)
				results <- err
				_ = lease.Release(t.Context())
			}()
		}
		requireOnly(t, await.Value(t, results), lock.ErrUnsupported)
		require.NoError(t, await.Value(t, results))
	})
}

func TestTryWithoutRoomIsFull(t *testing.T) {
	target.Each(t, only(target.Pairs(direct...), "forupdate"), func(t *testing.T, tg target.Target) {
		l := withPool(t, tg, 3).Locker(t)
		lease := target.Acquire(t, l, "a")
		waiter := await.Go(func() error { return l.Do(t.Context(), "b", target.Nothing) })
		for range 2 { // the second, at least, is behind the waiter
			requireOnly(t, l.TryDo(t.Context(), "b", target.Nothing), lock.ErrFull)
		}
		require.NoError(t, lease.Release(t.Context()))
		require.NoError(t, await.Value(t, waiter))
	})
}

// It is not parallel, as thousands of locks would slow the tests that have short TTLs.
func TestAdvisoryLocksLeaveRoomInTheLockTable(t *testing.T) {
	c := target.On(t, "advisory", servers.StartWithSmallLockTable(t)).Connect(t)
	l := c.Locker(t)
	limit := c.Int(t, "SELECT current_setting('max_locks_per_transaction')::int * current_setting('max_connections')::int / 8")
	first := target.Acquire(t, l, "0")
	for i := range limit - 1 {
		target.Acquire(t, l, fmt.Sprint(i+1))
	}
	requireOnly(t, l.TryDo(t.Context(), "one more", target.Nothing), lock.ErrFull)
	require.NoError(t, first.Release(t.Context()))
	require.NoError(t, l.TryDo(t.Context(), "one more", target.Nothing))
}
