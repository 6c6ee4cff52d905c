package lock

import (
	"context"
	"errors"
	"time"

	"github.com/sqllock/sqllock/lock/driver"
)

// interval leaves room for a renewal to fail and be repeated before the deadline.
func (h *hold) interval() time.Duration {
	if v, ok := h.grant.(driver.Volatile); ok {
		return min(h.ttl/4, v.Heartbeat())
	}
	return h.ttl / 4
}

// keep starts renewing h. It and sweepBy are called with the mutex held.
func (l *Locker) keep(h *hold) {
	l.live[h] = struct{}{}
	l.unfreed++
	h.due = h.sent.Add(h.interval())
	l.sweepBy(h.due)
}

func (l *Locker) sweepBy(t time.Time) {
	if !l.sweepAt.IsZero() && !t.Before(l.sweepAt) {
		return
	}
	l.sweepAt = t
	d := max(time.Until(t), time.Millisecond)
	if l.sweeper == nil {
		l.sweeper = time.AfterFunc(d, l.sweep)
	} else {
		l.sweeper.Reset(d)
	}
}

// sweep is the locker's one renewal loop. It never waits for the driver, so a
// call that hangs delays neither a loss signal nor another renewal.
func (l *Locker) sweep() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.sweepAt = time.Time{}
	now := time.Now()
	groups := map[driver.Group][]*hold{}
	for h := range l.live {
		h.expire(now)
		if h.err != nil {
			continue
		}
		// Those nearly due come along, so leases fall into step.
		if interval := h.interval(); h.due.Sub(now) <= interval/4 {
			h.due = now.Add(interval * 3 / 4) // a second try, should this one hang
			var g driver.Group = alone{h}
			if grouped, ok := h.grant.(driver.Grouped); ok {
				g = grouped.Group()
			}
			groups[g] = append(groups[g], h)
		}
		l.sweepBy(h.due)
		l.sweepBy(h.deadline())
	}
	for g, holds := range groups {
		l.tasks.Go(func(ctx context.Context) { l.renew(ctx, g, holds) })
	}
}

// alone is the group of a grant that has none.
type alone struct{ *hold }

func (a alone) RenewAll(ctx context.Context, _ []driver.Grant) []error {
	return []error{a.grant.Renew(ctx)}
}

func (l *Locker) renew(ctx context.Context, g driver.Group, holds []*hold) {
	grants := make([]driver.Grant, len(holds))
	var longest time.Duration
	for i, h := range holds {
		grants[i], longest = h.grant, max(longest, h.ttl)
	}
	ctx, cancel := context.WithTimeout(ctx, longest)
	defer cancel()
	sent := time.Now()
	errs := g.RenewAll(ctx, grants)

	var failing *hold // the first whose renewals have just begun to fail
	var cause error
	l.mu.Lock()
	now := time.Now()
	for i, h := range holds {
		if h.freed {
			continue
		}
		h.expire(now)
		switch {
		case h.err != nil || sent.Before(h.sent): // too late, or overtaken
		case errs[i] == nil:
			h.sent, h.due, h.failure = sent, sent.Add(h.interval()), nil
		case errors.Is(errs[i], ErrLost):
			h.revoked = true
			h.lose(errs[i])
		default:
			if h.failure == nil && failing == nil {
				failing, cause = h, errs[i]
			}
			h.failure, h.due = errs[i], now.Add(min(h.interval()/4, time.Second))
			l.sweepBy(h.due)
		}
	}
	l.mu.Unlock()
	if failing != nil {
		failing.config.log().Warn("sqllock: renewal failed; retrying", "key", failing.key, "error", cause)
	}
}
