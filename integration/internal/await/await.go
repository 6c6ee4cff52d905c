// Package await waits for things that are bound to happen, and fails the test if they do not.
package await

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Patience bounds each wait. It is below the default TTL, so an expiry cannot
// stand in for a release.
const Patience = 25 * time.Second

// Bounded returns the test's context, which ends after Patience.
func Bounded(t testing.TB) context.Context { return Within(t, Patience) }

// Within is Bounded for a test that has more to do.
func Within(t testing.TB, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// Together calls fn n times at once. The function that it returns waits for the results.
func Together(n int, fn func(i int) error) (wait func() []error) {
	errs := make([]error, n)
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { errs[i] = fn(i) })
	}
	return func() []error {
		all.Wait()
		return errs
	}
}

// All is Together for a caller that needs only to know whether any failed.
func All(n int, fn func(i int) error) (wait func() error) {
	results := Together(n, fn)
	return func() error { return errors.Join(results()...) }
}

// Go calls fn on a new goroutine, for Value to wait for.
func Go(fn func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- fn() }()
	return result
}

// Value receives from c.
func Value[T any](t testing.TB, c <-chan T) (v T) {
	t.Helper()
	select {
	case v = <-c:
	case <-time.After(Patience):
		require.FailNow(t, "timed out")
	}
	return v
}

// Until calls holds on the test's own goroutine, so that it may fail the test.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for began := time.Now(); !holds(); Rest(began) {
		require.Less(t, time.Since(began), Patience, "timed out waiting until %s", what)
	}
}

// Rest sleeps between two looks of a wait. A long wait looks less often, or the tests
// that wait would keep the processor from those that work.
func Rest(began time.Time) {
	time.Sleep(min(20*time.Millisecond+time.Since(began)/8, 200*time.Millisecond))
}
