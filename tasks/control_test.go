package tasks_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/tasks"
)

func requireState(t *testing.T, q *tasks.Queue, key string, state tasks.State, attempts int) {
	t.Helper()
	info, err := q.Get(t.Context(), "k", key)
	require.NoError(t, err)
	require.Equal(t, fmt.Sprint(state, attempts), fmt.Sprint(info.State, info.Attempts))
}

func TestSnoozeAndPermanentLoseNoRequest(t *testing.T) {
	t.Parallel()
	db, q := newQueue(t)
	ctx, request := t.Context(), tasks.Request{Kind: "k", Key: "a"}
	var next []func() error
	require.NoError(t, q.Handle("k", func(context.Context, tasks.Task) error {
		step := next[0]
		next = next[1:]
		return step()
	}, tasks.WithRetries(0, 0)))
	snooze, permanent := func() error { return fmt.Errorf("later: %w", tasks.Snooze(time.Hour)) }, func() error { return tasks.Permanent(errors.New("no")) }
	requested := func(then func() error) func() error {
		return func() error { return errors.Join(q.Enqueue(ctx, request), then()) }
	}

	next = append(next, snooze, snooze, permanent)
	require.NoError(t, q.Enqueue(ctx, request))
	db.Advance(time.Hour)
	requireState(t, q, "a", tasks.Delayed, 2)
	db.Advance(time.Hour)
	requireState(t, q, "a", tasks.Dead, 3)

	next = append(next, requested(permanent), requested(snooze), func() error { return nil })
	require.NoError(t, q.Retry(ctx, "k", "a"))
	db.Advance(0)
	require.Empty(t, next)
	requireState(t, q, "a", tasks.Done, 1)
}

func TestGetRemembersAKeyForADay(t *testing.T) {
	t.Parallel()
	db, q := newQueue(t)
	ctx := t.Context()
	require.NoError(t, q.Handle("k", func(context.Context, tasks.Task) error { return nil }))
	require.NoError(t, q.Enqueue(ctx, tasks.Request{Kind: "k", Key: "sent", Payload: []byte("secret")}))
	require.NoError(t, q.Enqueue(ctx, tasks.Request{Kind: "k", Key: "dropped"}, tasks.After(time.Hour)))
	require.NoError(t, q.Enqueue(ctx, tasks.Request{Kind: "k"}))
	require.NoError(t, q.Cancel(ctx, "k", "dropped"))
	requireState(t, q, "sent", tasks.Waiting, 0)
	db.Advance(23 * time.Hour)
	requireState(t, q, "sent", tasks.Done, 1)
	requireState(t, q, "dropped", tasks.Cancelled, 0)
	var rows, payloads int
	require.NoError(t, db.Pool.QueryRow("SELECT count(*), count(payload) FROM sqllock_tasks").Scan(&rows, &payloads))
	require.Equal(t, []int{2, 0}, []int{rows, payloads})
	_, err := q.Get(ctx, "k", "other")
	require.ErrorIs(t, err, tasks.ErrNotFound)
}

func TestAdvanceFollowsARateAndAPause(t *testing.T) {
	t.Parallel()
	db, q := newQueue(t)
	var mu sync.Mutex
	var starts []time.Duration
	require.NoError(t, q.Handle("k", func(context.Context, tasks.Task) error {
		mu.Lock()
		defer mu.Unlock()
		starts = append(starts, db.Now().Sub(epoch))
		return nil
	}, tasks.WithRate(2, time.Minute)))
	for i := range 4 {
		require.NoError(t, q.Enqueue(t.Context(), tasks.Request{Kind: "k", Key: fmt.Sprint(i)}, [][]tasks.EnqueueOption{nil, {tasks.Ordered()}}[i%2]...))
	}
	db.Advance(40 * time.Second)
	require.NoError(t, q.Pause(t.Context(), "k"))
	db.Advance(time.Hour)
	require.NoError(t, q.Resume(t.Context(), "k"))
	db.Advance(time.Hour)
	require.Equal(t, []time.Duration{0, seconds(30), seconds(3640), seconds(3670)}, starts)
}
