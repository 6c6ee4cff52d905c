package lock_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/lock/memory"
)

// passing is a way to a memory store whose grants pass, and whose answer is slow.
type passing struct {
	driver.Client
	store            driver.Driver
	delay            time.Duration
	acquires, passes int
}

func newPassing(delay time.Duration) *passing { return &passing{store: memory.New(), delay: delay} }

func (p *passing) Open() (_ driver.Client, err error) {
	p.Client, err = p.store.Open()
	return p, err
}

func (p *passing) Acquire(ctx context.Context, r driver.Request) (driver.Grant, error) {
	p.acquires++
	g, err := p.Client.Acquire(ctx, r)
	return passingGrant{g, p, r}, err
}

type passingGrant struct {
	driver.Grant
	via     *passing
	request driver.Request
}

func (g passingGrant) Release(ctx context.Context) error {
	time.Sleep(g.via.delay)
	return g.Grant.Release(ctx)
}

func (g passingGrant) Pass(ctx context.Context, id string) (_ driver.Grant, err error) {
	if err := g.Grant.Release(ctx); err != nil {
		return nil, err
	}
	g.via.passes++
	g.request.ID = id
	g.Grant, err = g.via.Client.Acquire(ctx, g.request)
	time.Sleep(g.via.delay)
	return g, err
}

func wait(ctx context.Context, l *lock.Locker, fn func(context.Context) error, opts ...lock.Option) <-chan error {
	result := make(chan error, 1)
	go func() { result <- l.Do(ctx, "k", fn, opts...) }()
	synctest.Wait()
	return result
}

func TestAKeyPassesOnlyToACallerThatItSuits(t *testing.T) {
	for name, c := range map[string]struct {
		option lock.Option
		passes int
	}{
		"alike": {lock.WithWait(time.Hour), 1}, "another TTL": {lock.WithTTL(time.Hour), 0},
		"reader": {lock.Shared(), 0}, "permit": {lock.WithPermits(2), 0},
	} {
		t.Run(name, func(t *testing.T) {
			bubble(t, func(t *testing.T) {
				d := newPassing(0)
				l := newLocker(t, d)
				first := acquire(t, l, "k")
				next := wait(t.Context(), l, func(context.Context) error { time.Sleep(time.Hour); return nil }, c.option)
				require.NoError(t, first.Release(t.Context()))
				require.NoError(t, <-next)
				require.Equal(t, []int{c.passes, 2 - c.passes}, []int{d.passes, d.acquires})
			})
		})
	}
}

func TestAKeyPassedToACallerThatHasLeftIsFreed(t *testing.T) {
	bubble(t, func(t *testing.T) {
		d := newPassing(time.Second)
		l := newLocker(t, d)
		first := acquire(t, l, "k")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second/2)
		defer cancel()
		next := wait(ctx, l, nothing)
		require.NoError(t, first.Release(t.Context()))
		require.ErrorIs(t, <-next, context.DeadlineExceeded)
		require.Equal(t, 1, d.passes)
		require.NoError(t, newLocker(t, d.store).TryDo(t.Context(), "k", nothing))
	})
}

func TestACallerCancelledAsTheKeyPassesLeavesItFree(t *testing.T) {
	for range 50 { // either may come first
		bubble(t, func(t *testing.T) {
			d := newPassing(time.Second)
			l := newLocker(t, d)
			first := acquire(t, l, "k")
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			next := wait(ctx, l, func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
			require.NoError(t, first.Release(t.Context()))
			require.ErrorIs(t, <-next, context.DeadlineExceeded)
			require.NoError(t, newLocker(t, d.store).TryDo(t.Context(), "k", nothing))
		})
	}
}

func TestAPassedTTLCountsFromBeforeThePass(t *testing.T) {
	bubble(t, func(t *testing.T) {
		l := newLocker(t, newPassing(time.Second))
		first := acquire(t, l, "k")
		var expiry time.Time
		next := wait(t.Context(), l, func(ctx context.Context) error {
			lease, _ := lock.FromContext(ctx)
			expiry = lease.Expiry()
			return nil
		})
		time.Sleep(time.Second)
		sent := time.Now()
		require.NoError(t, first.Release(t.Context()))
		require.NoError(t, <-next)
		require.Equal(t, l.TTL(), expiry.Sub(sent))
	})
}
