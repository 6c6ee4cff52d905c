package queue

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/tasks"
)

func TestTheLargestKindKeyAndPayloads(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		c := tg.ForQueries().Connect(t)
		in, kind := instanceOn(t, c, c.Locker(t, lock.WithNamespace(strings.Repeat("\x00", 128)))), strings.Repeat("k", 128)
		started := in.watch(kind)
		var reqs []tasks.Request
		for i := range byte(5) { // more than one statement takes
			reqs = append(reqs, tasks.Request{Kind: kind, Key: strings.Repeat("\x00", 1023) + string(i), Payload: bytes.Repeat([]byte{i, '\'', '\\', 0xff}, tasks.MaxPayload/4)})
		}
		require.NoError(t, in.EnqueueAll(t.Context(), reqs))
		in.start()
		for range reqs {
			task := await.Value(t, started)
			require.True(t, bytes.Equal(reqs[task.Key[1023]].Payload, task.Payload))
		}
		in.awaitEmpty()
	})
}

// Lists are padded with their last element, here 63 times.
func TestALargePayloadAtTheEndOfABatchIsSentOnce(t *testing.T) {
	eachOf(t, []servers.Kind{servers.MySQL, servers.MariaDB}, func(t *testing.T, tg target.Target) {
		behind, network := tg.Proxied(t)
		reqs := numbered("k", 449)
		reqs[448].Payload = make([]byte, tasks.MaxPayload)
		require.NoError(t, newInstance(t, behind).EnqueueAll(t.Context(), reqs))
		require.Less(t, network.BytesRequested(), 3*tasks.MaxPayload)
	})
}

// One exchange reads 20,000 requests, and must not start a key of which it has read only some.
func TestTheLargestBatchMergesIntoOneRunForEachKey(t *testing.T) {
	eachOf(t, []servers.Kind{servers.Postgres, servers.MariaDB}, func(t *testing.T, tg target.Target) {
		size := tasks.MaxBatch
		if tg.Kind != servers.Postgres { // it takes too long under the race detector
			size = 20_100
		}
		in, reqs := newInstance(t, tg), slices.Repeat([]tasks.Request{{Kind: "k", Key: "hot"}}, size)
		reqs[0].Key, reqs[1].Key, reqs[size-1].Payload = "before", "later", []byte("last")
		started := in.watch("k")
		require.NoError(t, in.EnqueueAll(t.Context(), reqs))
		in.start()
		got := map[string]string{}
		for range 3 {
			task := await.Value(t, started)
			got[task.Key] = string(task.Payload)
		}
		require.Equal(t, map[string]string{"before": "", "hot": "last", "later": ""}, got)
		in.awaitEmpty()
		require.Empty(t, started)
	})
}

func TestMoreKindsThanOnePollAsksFor(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in, g := newInstance(t, tg), newGate(t)
		close(g.release)
		for i := range 130 {
			require.NoError(t, in.Handle(fmt.Sprintf("%03d", i), g.pass))
		}
		kinds := []string{"000", "127", "129"}
		for _, kind := range kinds {
			in.enqueue(kind, "", "")
		}
		in.start()
		require.ElementsMatch(t, kinds, []string{await.Value(t, g.started).Kind, await.Value(t, g.started).Kind, await.Value(t, g.started).Kind})
	})
}

func TestCountsTakesTheLargestLimit(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		in.enqueue("k", "", "", tasks.After(time.Hour))
		counts, err := in.Counts(t.Context(), math.MaxInt)
		require.NoError(t, err)
		require.Equal(t, []tasks.Count{{Kind: "k", Delayed: 1}}, counts)
	})
}

func TestTheReaperLeavesOnlyWhatIsStillOfUse(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		const brief = 500 * time.Millisecond
		hooked, events := hook()
		in := newInstance(t, tg, hooked, tasks.WithDeadRetention(brief))
		require.NoError(t, in.Handle("dead", func(context.Context, tasks.Task) error { return errors.New("no") }, tasks.WithRetries(0, 0)))
		require.NoError(t, in.HandleTx("done", func(context.Context, *sql.Tx, tasks.Task) error { return nil }))
		in.enqueueMany("dead", 3)
		in.enqueue("done", "", "")
		in.enqueue("done", "once", "", tasks.Once(brief))
		in.enqueue("done", "throttled", "", tasks.Throttle(brief))
		in.enqueue("done", "kept once", "", tasks.Once(time.Hour))
		in.enqueue("done", "kept for later", "", tasks.After(time.Hour))
		require.NoError(t, in.Cancel(t.Context(), "done", "unknown"))
		stop := in.start()
		for range 7 {
			await.Value(t, events)
		}
		stop()
		// Get remembers a key that is done for a day longer.
		const day = int64(24 * time.Hour / time.Microsecond)
		in.client.MustExec(t, "UPDATE sqllock_tasks SET expire_time = expire_time - ? WHERE state = 'resting'", day)
		await.Until(t, "the rows to be reaped", func() bool {
			_, err := reaper.Once(t.Context(), in.client.Handle)
			require.NoError(t, err)
			return in.client.Int(t, "SELECT count(*) FROM sqllock_tasks WHERE state <> 'lock'") == 2
		})
		require.Zero(t, in.client.Int(t, "SELECT count(*) FROM sqllock_task_requests"))
		require.Equal(t, []tasks.Count{{Kind: "done", Delayed: 1}}, in.counts())
	})
}
