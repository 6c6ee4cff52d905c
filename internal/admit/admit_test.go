package admit

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

const stall = 5 * time.Second

// A caller is one call of Enter.
type caller struct {
	arrived time.Time
	hangUp  context.CancelFunc
	result  chan error
}

func enter(c *Count, arrived time.Time) *caller {
	ctx, cancel := context.WithCancel(context.Background())
	e := &caller{arrived, cancel, make(chan error, 1)}
	go func() { e.result <- c.Enter(ctx, arrived) }()
	synctest.Wait()
	return e
}

func TestCountAgainstAModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			limit := rapid.IntRange(1, 3).Draw(t, "limit")
			c := &Count{Limit: func() int { return limit }, Stall: stall}
			var queue []*caller
			var inside int
			var still time.Duration
			admitFirst := func() {
				synctest.Wait()
				require.Len(t, queue[0].result, 1)
				require.NoError(t, <-queue[0].result)
				queue, inside, still = queue[1:], inside+1, 0
			}
			defer func() {
				for _, e := range queue {
					e.hangUp()
				}
			}()
			t.Repeat(map[string]func(*rapid.T){
				"enter": func(t *rapid.T) {
					if len(queue) == 0 {
						still = 0
					}
					queue = append(queue, enter(c, time.Now().Add(-time.Duration(rapid.IntRange(0, 3).Draw(t, "age"))*time.Second)))
					slices.SortStableFunc(queue, func(a, b *caller) int { return a.arrived.Compare(b.arrived) })
				},
				"leave": func(*rapid.T) {
					if inside > 0 {
						c.Leave()
						inside, still = inside-1, 0
					}
				},
				"hang up": func(t *rapid.T) {
					if len(queue) > 0 {
						at := rapid.IntRange(0, len(queue)-1).Draw(t, "who")
						queue[at].hangUp()
						require.ErrorIs(t, <-queue[at].result, context.Canceled)
						queue = slices.Delete(queue, at, at+1)
					}
				},
				"wait": func(*rapid.T) {
					time.Sleep(stall / 2)
					still += stall / 2
					if still == stall && len(queue) > 0 {
						admitFirst()
					}
				},
				"": func(t *rapid.T) {
					for inside < limit && len(queue) > 0 {
						admitFirst()
					}
					synctest.Wait()
					for _, e := range queue {
						require.Empty(t, e.result)
					}
				},
			})
		})
	})
}
