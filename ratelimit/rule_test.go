package ratelimit

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestABatchDecidesAsItsCallsWouldInTurn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, per := rapid.IntRange(1, 1000).Draw(t, "n"), time.Duration(rapid.Int64Range(int64(minPeriod), int64(maxPeriod)).Draw(t, "per"))
		r, _ := rules(n, per)
		require.EqualValues(t, n, r.granted(0, 5000))

		before, calls := time.Duration(rapid.Int64Range(0, int64(r.ceiling)).Draw(t, "debt")), rapid.Int64Range(1, 256).Draw(t, "calls")
		debt, allowed := before, int64(0)
		for range calls {
			if result := r.result(debt); result.Allowed {
				allowed++
				require.EqualValues(t, result.Remaining, r.granted(r.after(debt, 1), 5000))
			} else {
				require.True(t, r.result(debt-result.RetryAfter).Allowed)
				require.False(t, r.result(debt-result.RetryAfter+1).Allowed)
			}
			debt = r.after(debt, 1)
		}
		require.Equal(t, allowed, r.granted(before, calls))
		require.Equal(t, debt, r.after(before, calls))
	})
}
