// Package pause spaces out retries and polls.
package pause

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// For waits for d. It returns the context's error if that ends first.
func For(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return ctx.Err()
	}
	t := time.NewTimer(d)
	defer t.Stop()
	select {
	case <-t.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Jitter returns a duration between d/2 and d, so that rivals drift apart.
func Jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2+1) }

// A Backoff doubles from a millisecond up to Max.
type Backoff struct {
	Max  time.Duration
	last time.Duration
}

// PollInterval is the slowest that a waiter which cannot be woken looks again.
const PollInterval = 100 * time.Millisecond

// AfterRace is the back-off for a statement that has met another, which is over in a moment.
func AfterRace() Backoff { return Backoff{Max: PollInterval / 5} }

// Polling is the back-off for something that another caller has, and will give up.
func Polling() Backoff { return Backoff{Max: PollInterval} }

// InOutage is the back-off for a database that is away.
func InOutage() Backoff { return Backoff{Max: time.Second} }

// InOutageWithin is InOutage for a caller that must make several tries within a TTL.
func InOutageWithin(ttl time.Duration) Backoff { return Backoff{Max: min(ttl/4, InOutage().Max)} }

// Next returns the next delay, with jitter.
func (b *Backoff) Next() time.Duration {
	b.last = min(max(2*b.last, time.Millisecond), b.Max)
	return Jitter(b.last)
}

// Wait waits for the next delay.
func (b *Backoff) Wait(ctx context.Context) error { return For(ctx, b.Next()) }

// Reset starts again from a millisecond.
func (b *Backoff) Reset() { b.last = 0 }

// Insist repeats fn while its error is transient, for at most d.
func Insist(ctx context.Context, d time.Duration, transient error, fn func(context.Context) error) {
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	backoff := InOutage()
	for errors.Is(fn(ctx), transient) {
		if backoff.Wait(ctx) != nil {
			return
		}
	}
}

// Lenient returns a context, without values or a deadline, that ends d after ctx does.
func Lenient(ctx context.Context, d time.Duration) (context.Context, context.CancelFunc) {
	lenient, cancel := context.WithCancel(context.Background())
	stop := context.AfterFunc(ctx, func() {
		_ = For(lenient, d)
		cancel()
	})
	return lenient, func() { stop(); cancel() }
}

// CheckUnit refuses a duration so short that its unit was surely forgotten.
func CheckUnit(what string, d time.Duration) error {
	if d <= 0 || d >= 100*time.Microsecond {
		return nil
	}
	return fmt.Errorf("%s is %d nanoseconds; give a unit, as in %d * time.Second", what, d, d)
}
