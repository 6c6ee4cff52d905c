package cron

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/scheduler"
)

func TestBadHooksStopNothing(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		unblock, late, heard := make(chan struct{}), make(chan scheduler.Record, 1000), make(chan scheduler.Record, 1000)
		in := newInstance(t, tg,
			scheduler.WithHook(func(r scheduler.Record) {
				select {
				case <-unblock:
				case <-t.Context().Done():
				}
				late <- r
			}),
			scheduler.WithHook(func(scheduler.Record) { panic("boom") }),
			scheduler.WithHook(func(r scheduler.Record) { heard <- r }))
		in.add("a", everySecond)
		in.add("b", everySecond)
		in.start()
		in.await("a", 2, scheduler.Succeeded)
		in.await("b", 2, scheduler.Succeeded)

		for range 4 {
			await.Value(t, heard)
		}
		require.Empty(t, late)
		close(unblock)
		for range 4 { // they were kept for it
			await.Value(t, late)
		}
	})
}

func TestRunWaitsForItsHooks(t *testing.T) {
	var heard atomic.Int64
	in := newInstance(t, onPostgres(t), scheduler.WithHook(func(scheduler.Record) {
		time.Sleep(500 * time.Millisecond) // a slow hook
		heard.Add(1)
	}))
	runs := in.add("j", rarely)
	require.NoError(t, in.RunNow(t.Context(), "j"))
	stop := in.start()
	await.Value(t, runs)
	require.NoError(t, stop())
	require.EqualValues(t, 1, heard.Load())
}
