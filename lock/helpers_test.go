package lock_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/lock/memory"
)

// bubble runs a test on a fake clock, so times are exact. It also fails on a
// goroutine that is left behind.
var bubble = synctest.Test

func newLocker(t *testing.T, d driver.Driver, opts ...lock.Option) *lock.Locker {
	t.Helper()
	l, err := lock.New(d, append([]lock.Option{lock.WithLogger(slog.New(slog.DiscardHandler))}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, l.Close(context.Background())) })
	return l
}

func acquire(t *testing.T, l *lock.Locker, key string, opts ...lock.Option) *lock.Lease {
	t.Helper()
	lease, err := l.Acquire(t.Context(), key, opts...)
	require.NoError(t, err)
	return lease
}

func nothing(context.Context) error { return nil }

// A fault runs before a call to the store, and fails it by returning an error.
type fault func(context.Context) error

func refuse(context.Context) error { return driver.ErrUnavailable }

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// faulty is a way to a memory store that can be cut.
type faulty struct {
	driver.Client
	store driver.Driver
	fault atomic.Value
}

func newFaulty() *faulty {
	f := &faulty{store: memory.New()}
	f.set(nothing)
	return f
}

func (f *faulty) set(fn fault) { f.fault.Store(fn) }

func (f *faulty) call(ctx context.Context, fn func(context.Context) error) error {
	if err := f.fault.Load().(fault)(ctx); err != nil {
		return err
	}
	return fn(ctx)
}

func (f *faulty) Open() (_ driver.Client, err error) {
	f.Client, err = f.store.Open()
	return f, err
}

func (f *faulty) Acquire(ctx context.Context, r driver.Request) (driver.Grant, error) {
	g := faultyGrant{via: f}
	err := f.call(ctx, func(ctx context.Context) (err error) {
		g.Grant, err = f.Client.Acquire(ctx, r)
		return err
	})
	return g, err
}

type faultyGrant struct {
	driver.Grant
	via *faulty
}

func (g faultyGrant) Renew(ctx context.Context) error   { return g.via.call(ctx, g.Grant.Renew) }
func (g faultyGrant) Release(ctx context.Context) error { return g.via.call(ctx, g.Grant.Release) }
