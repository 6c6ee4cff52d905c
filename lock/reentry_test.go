package lock_test

import (
	"context"
	"flag"
	"log/slog"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/memory"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // the command line may choose another
	os.Exit(m.Run())
}

// A claim is the model of one lease.
type claim struct {
	lease    *lock.Lease
	key      string
	around   *claim // whose context it was acquired with
	reenters *claim
	released bool
}

// holds reports whether c, or anything that re-entered it, is unreleased.
func (c *claim) holds(all []*claim) bool {
	return !c.released || slices.ContainsFunc(all, func(n *claim) bool { return n.reenters == c && n.holds(all) })
}

// Leases are nested and released in any order.
func TestReentryFollowsTheModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d, keys := memory.New(), []string{"a", "b"}
		open := func() *lock.Locker {
			l, err := lock.New(d, lock.WithLogger(slog.New(slog.DiscardHandler)))
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, l.Close(context.Background())) })
			return l
		}
		l, stranger := open(), open()
		var all []*claim
		// taken reports whether a new claim on key would be behind another.
		taken := func(key string, reenters *claim) bool {
			return slices.ContainsFunc(all, func(c *claim) bool { return c.key == key && c.reenters == reenters && c.holds(all) })
		}

		t.Repeat(map[string]func(*rapid.T){
			"acquire": func(t *rapid.T) {
				ctx, c := context.Background(), &claim{key: rapid.SampledFrom(keys).Draw(t, "key")}
				if back := rapid.IntRange(0, len(all)).Draw(t, "inside"); back > 0 {
					c.around = all[len(all)-back]
					ctx = context.WithoutCancel(c.around.lease.Context())
				}
				for outer := c.around; outer != nil && c.reenters == nil; outer = outer.around {
					if outer.key == c.key && !outer.released {
						c.reenters = outer
					}
				}
				var err error
				if c.lease, err = l.TryAcquire(ctx, c.key); taken(c.key, c.reenters) {
					require.ErrorIs(t, err, lock.ErrBusy)
					return
				}
				require.NoError(t, err)
				all = append(all, c)
			},
			"release": func(t *rapid.T) {
				if len(all) == 0 {
					t.Skip("nothing to release")
				}
				c := all[len(all)-rapid.IntRange(1, len(all)).Draw(t, "lease")]
				require.NoError(t, c.lease.Release(context.Background()))
				c.released = true
			},
			"": func(t *rapid.T) {
				for _, key := range keys {
					require.Equal(t, taken(key, nil), stranger.TryDo(context.Background(), key, nothing) != nil)
				}
				for _, c := range all {
					require.Equal(t, c.released, c.lease.Context().Err() != nil)
				}
			},
		})
	})
}
