package metrics

import (
	"context"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/tasks"
)

func TestSlowCountsNeitherDelayScrapesNorPileUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var started atomic.Int64
		answer := make(chan []tasks.Count)
		defer close(answer)
		registry := prometheus.NewPedanticRegistry()
		registry.MustRegister(&depth{count: func(context.Context, int) ([]tasks.Count, error) {
			started.Add(1)
			return <-answer, nil // like a driver that ignores its context
		}})
		scrape := func(wantCounts bool) {
			start := time.Now()
			families, err := registry.Gather()
			assert.NoError(t, err)
			assert.Equal(t, pause.Stalled, time.Since(start))
			assert.Equal(t, wantCounts, len(families) > 1)
			for _, f := range families {
				if f.GetName() == "sqllock_tasks_counted" {
					assert.Equal(t, wantCounts, f.GetMetric()[0].GetGauge().GetValue() == 1)
				}
			}
		}

		var scrapes sync.WaitGroup
		for range 20 {
			scrapes.Go(func() { scrape(false) })
			time.Sleep(countTimeout / 10)
		}
		scrapes.Wait()
		require.EqualValues(t, 1, started.Load())

		// A late answer stands in for the next count, but not for ever.
		answer <- []tasks.Count{{Kind: "mail", Waiting: 1}}
		synctest.Wait()
		scrape(true)
		time.Sleep(maxStale)
		scrape(false)
		require.EqualValues(t, 2, started.Load())
	})
}
