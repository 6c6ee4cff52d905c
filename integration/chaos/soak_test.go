package chaos

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/lock"
)

// TestSoak takes ever-new keys at a steady rate, with the default reaper. Rows live
// for up to 90 s, so the run must be several times that.
func TestSoak(t *testing.T) {
	if *soakTime == 0 {
		t.Skip("run by `make soak`")
	}
	ctx, stop := context.WithTimeout(t.Context(), *soakTime)
	var load sync.WaitGroup
	var keys atomic.Int64
	var clients []target.Client
	for _, pair := range target.Pairs() {
		c := target.New(t, pair).ForQueries().Connect(t)
		clients = append(clients, c)
		l := c.Locker(t)
		g, err := idempotency.New(c.Handle, idempotency.WithRetention(30*time.Second))
		require.NoError(t, err)
		defer g.Close(context.Background())
		load.Go(func() {
			for pause.For(ctx, 500*time.Millisecond) == nil && assert.NoError(t, useNewKeys(c, l, g), pair) {
				keys.Add(7)
			}
		})
	}
	defer load.Wait()
	defer stop()

	samples := map[string][]int64{}
	for pause.For(ctx, 5*time.Second) == nil {
		runtime.GC()
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		sample := map[string]int64{"heap KB": int64(memory.HeapAlloc >> 10), "goroutines": int64(runtime.NumGoroutine())}
		for _, c := range clients {
			sample["connections"] += int64(c.Stats().OpenConnections)
			for _, table := range []string{"locks", "fences", "requests", "anchors", "readers"} {
				var rows int64
				if c.QueryRow("SELECT count(*) FROM sqllock_"+table).Scan(&rows) == nil { // not every database has the last two
					sample["rows"] += rows
				}
			}
		}
		for name, value := range sample {
			samples[name] = append(samples[name], value)
		}
	}
	t.Log(keys.Load(), "keys")
	require.Len(t, samples, 4)
	for name, values := range samples {
		// Steady growth would put the last third half as high again as the second.
		third := len(values) / 3
		middle, last := slices.Max(values[third:2*third]), slices.Max(values[2*third:])
		t.Logf("%s: at most %d in the second third, %d in the last", name, middle, last)
		assert.LessOrEqual(t, last, middle*5/4, name)
	}
}

func useNewKeys(c target.Client, l *lock.Locker, g *idempotency.Guard) error {
	ctx := context.Background()
	fenced := func(ctx context.Context) error {
		lease, _ := lock.FromContext(ctx)
		if _, err := lease.Token(ctx); err != nil {
			return err
		}
		tx, err := c.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		return errors.Join(fence.Guard(ctx, c.Handle, tx), tx.Commit())
	}
	_, inTx := g.DoTx(ctx, idempotency.Request{Key: rand.Text()}, func(context.Context, *sql.Tx) ([]byte, error) { return nil, nil })
	_, outside := g.Do(ctx, idempotency.Request{Key: rand.Text()}, func(context.Context) ([]byte, error) { return nil, nil })
	return errors.Join(inTx, outside,
		l.DoAll(ctx, []string{rand.Text(), rand.Text()}, fenced),
		l.Do(ctx, rand.Text(), fenced, lock.Shared()),
		l.Do(ctx, rand.Text(), fenced, lock.Fair()),
		l.Do(ctx, rand.Text(), func(context.Context) error { return nil }, lock.WithPermits(3)),
	)
}
