// Package drivertest checks that a driver keeps sqllock's promises.
package drivertest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
)

const (
	// ttl is the TTL of the cases about expiry. Others use the default.
	ttl = 2 * time.Second
	// patience bounds a wait for something that is bound to happen.
	patience = 20 * time.Second
)

// A Feature is something that a driver may refuse with ErrUnsupported.
type Feature string

// The optional features.
const (
	Tokens Feature = "tokens"
	Shared Feature = "shared"
	Fair   Feature = "fair"
)

type testCase struct {
	name  string
	needs Feature
	run   func(*suite)
}

// Run runs the suite on d, which must accept a TTL of two seconds. The cases run
// in parallel, each in a namespace of its own, and open several clients. For each
// feature in without, Run checks that it is refused instead.
func Run(t *testing.T, d driver.Driver, without ...Feature) {
	for _, c := range slices.Concat(exclusionCases, passingCases, expiryCases, contextCases, sharedCases, permitCases, multiKeyCases, fairCases, modelCases) {
		if slices.Contains(without, c.needs) {
			continue
		}
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := newSuite(t, d)
			s.without = without
			c.run(s)
		})
	}
	for _, f := range without {
		t.Run("refuses "+string(f), func(t *testing.T) {
			require.ErrorIs(t, refusals[f](newSuite(t, d)), lock.ErrUnsupported)
		})
	}
}

var refusals = map[Feature]func(*suite) error{
	Shared: func(s *suite) error { return s.locker().Do(s.ctx, "k", nothing, lock.Shared()) },
	Fair:   func(s *suite) error { return s.locker().Do(s.ctx, "k", nothing, lock.Fair()) },
	Tokens: func(s *suite) error {
		_, err := s.acquire(s.locker(), "k").Token(s.ctx)
		return err
	},
}

type suite struct {
	*require.Assertions
	t         *testing.T
	ctx       context.Context
	driver    driver.Driver
	namespace string
	without   []Feature
}

func newSuite(t *testing.T, d driver.Driver) *suite {
	ctx, cancel := context.WithTimeout(t.Context(), 6*patience)
	t.Cleanup(cancel)
	return &suite{Assertions: require.New(t), t: t, ctx: ctx, driver: d, namespace: rand.Text()}
}

// locker stands for another process.
func (s *suite) locker(opts ...lock.Option) *lock.Locker { return s.lockerOn(s.driver, opts...) }

func (s *suite) lockerOn(d driver.Driver, opts ...lock.Option) *lock.Locker {
	s.t.Helper()
	log := slog.New(slog.NewTextHandler(s.t.Output(), nil))
	l, err := lock.New(d, append([]lock.Option{lock.WithNamespace(s.namespace), lock.WithLogger(log)}, opts...)...)
	s.NoError(err)
	s.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		s.NoError(l.Close(ctx))
	})
	return l
}

func (s *suite) acquire(l *lock.Locker, key string, opts ...lock.Option) *lock.Lease {
	s.t.Helper()
	lease, err := l.Acquire(s.ctx, key, append(opts, lock.WithWait(patience))...)
	s.NoError(err)
	return lease
}

// dead acquires key as a process would that froze at once: nothing renews it.
func (s *suite) dead(key string, shared bool) driver.Grant {
	s.t.Helper()
	return s.abandon(s.client().Acquire(s.ctx, s.request(key, shared)))
}

func (s *suite) abandon(g driver.Grant, err error) driver.Grant {
	s.t.Helper()
	s.NoError(err)
	s.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		_ = g.Release(ctx) // it has usually been lost
	})
	return g
}

func (s *suite) client() driver.Client {
	s.t.Helper()
	client, err := s.driver.Open()
	s.NoError(err)
	s.t.Cleanup(func() { s.NoError(client.Close(context.Background())) })
	return client
}

func (s *suite) request(key string, shared bool) driver.Request {
	return driver.Request{Key: keys.Encode(s.namespace, key), ID: rand.Text(), Shared: shared, TTL: ttl}
}

func nothing(context.Context) error { return nil }

func (s *suite) busy(l *lock.Locker, key string, opts ...lock.Option) {
	s.t.Helper()
	s.ErrorIs(l.TryDo(s.ctx, key, nothing, opts...), lock.ErrBusy)
}

func (s *suite) free(l *lock.Locker, key string, opts ...lock.Option) {
	s.t.Helper()
	s.NoError(l.TryDo(s.ctx, key, nothing, opts...))
}

// busyFor keeps trying for d, and must never succeed.
func (s *suite) busyFor(d time.Duration, l *lock.Locker, key string, opts ...lock.Option) {
	s.t.Helper()
	s.ErrorIs(l.Do(s.ctx, key, nothing, append(opts, lock.WithWait(d))...), lock.ErrBusy)
}

func start(fn func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- fn() }()
	return result
}

func receive[T any](s *suite, c <-chan T) (v T) {
	s.t.Helper()
	select {
	case v = <-c:
	case <-time.After(patience):
		s.FailNow("timed out")
	}
	return v
}

// together calls fn from n goroutines, and fails on any error.
func (s *suite) together(n int, fn func(i int) error) {
	s.t.Helper()
	results := make([]<-chan error, n)
	for i := range n {
		results[i] = start(func() error { return fn(i) })
	}
	errs := make([]error, n)
	for i, r := range results {
		errs[i] = <-r
	}
	s.NoError(errors.Join(errs...))
}

// A room reports more callers inside it than it admits.
type room struct{ inside atomic.Int32 }

func (r *room) visit(admits int32) error {
	n := r.inside.Add(1)
	defer r.inside.Add(-1)
	time.Sleep(time.Millisecond) // the work
	if n > admits {
		return fmt.Errorf("%d holders at once, where %d are allowed", n, admits)
	}
	return nil
}

func (r *room) alone(context.Context) error { return r.visit(1) }
