package ratelimit

// This is the generic cell rate algorithm. Each call puts its key in debt for some time,
// which passing time pays off. A key's row says until when it is in debt.

import "time"

const (
	// horizon is how soon its turn must be for a caller of Wait to reserve it. So callers
	// that give up waste little.
	horizon = 50 * time.Millisecond
	// maxMargin spaces the turns of Wait a little wider, since a caller may wake up late.
	maxMargin = 50 * time.Millisecond
)

// A rule says which calls are granted.
type rule struct {
	cost time.Duration // of one call
	// limit is the most that a key may owe after a call.
	limit time.Duration
	// ceiling is the most that it can owe under either rule. Any more is from a clock that has
	// been set back, or from another limit, and is forgiven.
	ceiling time.Duration
}

func rules(n int, per time.Duration) (allowing, waiting rule) {
	calls := time.Duration(n)
	allowing.cost = (per + calls - 1) / calls
	allowing.limit = allowing.cost * calls
	waiting.cost = (per + min(per/50, maxMargin) + calls - 1) / calls
	waiting.limit = waiting.cost + horizon
	allowing.ceiling = max(allowing.limit, waiting.limit)
	waiting.ceiling = allowing.ceiling
	return allowing, waiting
}

// owed returns the debt of a row.
func (r rule) owed(paidUntil, now int64) time.Duration {
	return min(max(time.Duration(paidUntil-now), 0), r.ceiling)
}

// granted returns how many of some calls fit beside a debt.
func (r rule) granted(debt time.Duration, calls int64) int64 {
	return min(calls, int64(max(r.limit-debt, 0)/r.cost))
}

// after returns the debt once they have been charged.
func (r rule) after(debt time.Duration, calls int64) time.Duration {
	return debt + r.cost*time.Duration(r.granted(debt, calls))
}

// result is the decision on one call.
func (r rule) result(debt time.Duration) Result {
	if spare := r.limit - debt - r.cost; spare < 0 {
		return Result{RetryAfter: -spare}
	}
	return Result{Allowed: true, Remaining: int((r.limit-debt)/r.cost) - 1}
}
