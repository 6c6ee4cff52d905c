package ratelimit_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/ratelimit"
	"github.com/sqllock/sqllock/sqllocktest"
)

func TestAllow(t *testing.T) {
	db := sqllocktest.New(t)
	limiter, err := ratelimit.New(db.Handle, "login", 3, time.Minute)
	require.NoError(t, err)
	allow := func(l *ratelimit.Limiter, key string) ratelimit.Result {
		result, err := l.Allow(t.Context(), key)
		require.NoError(t, err)
		return result
	}
	for remaining := 2; remaining >= 0; remaining-- {
		require.Equal(t, ratelimit.Result{Allowed: true, Remaining: remaining}, allow(limiter, "ann"))
	}
	db.Advance(5 * time.Second)
	for range 2 {
		require.Equal(t, ratelimit.Result{RetryAfter: 15 * time.Second}, allow(limiter, "ann"))
	}
	require.True(t, allow(limiter, "bob").Allowed)
	elsewhere, err := ratelimit.New(db.Handle, "login", 3, time.Minute, ratelimit.WithNamespace("other"))
	require.NoError(t, err)
	require.True(t, allow(elsewhere, "ann").Allowed)
	db.Advance(15 * time.Second)
	require.Equal(t, ratelimit.Result{Allowed: true}, allow(limiter, "ann"))
	db.Advance(time.Hour)
	require.Equal(t, 2, allow(limiter, "ann").Remaining)

	_, err = db.Pool.ExecContext(t.Context(), "DROP TABLE sqllock_rates")
	require.NoError(t, err)
	result, err := limiter.Allow(t.Context(), "ann")
	require.Error(t, err)
	require.Zero(t, result)
}

func TestWaitSpacesCallsOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const n, callers = 10, 45
		db := sqllocktest.New(t)
		turns := make(chan time.Time, callers)
		for range 3 { // each stands for a process
			limiter, err := ratelimit.New(db.Handle, "mail", n, time.Second)
			require.NoError(t, err)
			for range callers / 3 {
				go func() {
					if err := limiter.Wait(t.Context(), "all"); err != nil {
						t.Error(err)
					}
					turns <- time.Now()
				}()
			}
		}
		first := <-turns
		last := first
		for range callers - 1 {
			turn := <-turns
			require.GreaterOrEqual(t, turn.Sub(last), time.Second/n)
			last = turn
		}
		require.Less(t, last.Sub(first), callers*time.Second/n*11/10)
	})
}

func TestNewRefuses(t *testing.T) {
	db := sqllocktest.New(t)
	for cause, c := range map[string]struct {
		name string
		n    int
		per  time.Duration
	}{"name": {"", 1, time.Second}, "at least one": {"a", 0, time.Second}, "period": {"a", 1, 60}, "million": {"a", 2_000_000, time.Second}} {
		_, err := ratelimit.New(db.Handle, c.name, c.n, c.per)
		require.ErrorContains(t, err, cause)
	}
}
