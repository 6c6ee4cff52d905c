package settings

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/txlock"
)

const (
	// awkwardText is in no character set but the whole of Unicode.
	awkwardText = "é'\\表🔒"
	// awkwardBytes is in none at all.
	awkwardBytes = "\x08\x96\x01\xff\x00\xbf'" + awkwardText
)

func withParams(tg target.Target, params string) target.Target {
	for param := range strings.FieldsSeq(params) {
		name, value, _ := strings.Cut(param, "=")
		tg.Server = tg.Server.With(name, value)
	}
	return tg
}

// What one client stores, another with the default character set must find.
func TestBytesArriveWhole(t *testing.T) {
	t.Parallel()
	for _, params := range []string{
		"collation_connection=utf8_unicode_ci",
		"collation_connection=utf8_unicode_ci interpolateParams=true",
		"character_set_client=gbk interpolateParams=true",
	} {
		t.Run(params, func(t *testing.T) {
			target.Each(t, target.Databases(servers.MySQL, servers.MariaDB), func(t *testing.T, tg target.Target) {
				odd, plain := withParams(tg, params).Connect(t, sqldb.WithoutReaper()), tg.Connect(t, sqldb.WithoutReaper())
				t.Run("keys", func(t *testing.T) { checkKeys(t, odd, plain) })
				t.Run("results", func(t *testing.T) { checkResults(t, odd, plain) })
				t.Run("payloads", func(t *testing.T) { checkPayloads(t, odd) })
				t.Run("schedules", func(t *testing.T) { checkSchedules(t, odd, plain) })
			})
		})
	}
}

func checkKeys(t *testing.T, odd, plain target.Client) {
	ctx := t.Context()
	lease, err := odd.Locker(t).Acquire(ctx, awkwardBytes)
	require.NoError(t, err)
	held, err := admin.Locks(ctx, plain.Handle)
	require.NoError(t, err)
	require.Len(t, held, 1)
	require.Equal(t, awkwardBytes, held[0].Key)
	require.ErrorIs(t, inTx(ctx, odd, func(tx *sql.Tx) error { return txlock.TryLock(ctx, odd.Handle, tx, awkwardBytes) }), lock.ErrBusy)
	require.NoError(t, lease.Release(ctx))

	for _, c := range []target.Client{odd, plain} {
		require.NoError(t, inTx(ctx, c, func(tx *sql.Tx) error { return txlock.Lock(ctx, c.Handle, tx, awkwardBytes) }))
	}
	require.EqualValues(t, 2, plain.Int(t, "SELECT count(*) FROM sqllock_fences"), "one fence row, and its entry row")
}

func checkResults(t *testing.T, odd, plain target.Client) {
	ctx, value := t.Context(), []byte(awkwardBytes)
	run := func(context.Context) ([]byte, error) { return value, nil }
	for i, c := range []target.Client{odd, odd, plain} {
		g, err := idempotency.New(c.Handle)
		require.NoError(t, err)
		want := idempotency.Result{Value: value, Replayed: i > 0}
		got, err := g.Do(ctx, idempotency.Request{Scope: "s", Key: "own", Payload: value}, run)
		require.NoError(t, err)
		require.Equal(t, want, got)
		require.NoError(t, inTx(ctx, c, func(tx *sql.Tx) (err error) {
			got, err = g.DoIn(ctx, tx, idempotency.Request{Scope: "s", Key: "passed", Payload: value}, run)
			return err
		}))
		require.Equal(t, want, got)
		require.NoError(t, g.Close(ctx))
	}
}

func checkPayloads(t *testing.T, c target.Client) {
	q, err := tasks.New(c.Handle, c.Locker(t))
	require.NoError(t, err)
	reqs := []tasks.Request{
		{Kind: awkwardText, Key: "own" + awkwardBytes, Payload: []byte(awkwardBytes)},
		{Kind: awkwardText, Key: "passed" + awkwardBytes, Payload: []byte(awkwardBytes)},
	}
	require.NoError(t, q.Enqueue(t.Context(), reqs[0]))
	require.NoError(t, inTx(t.Context(), c, func(tx *sql.Tx) error { return q.EnqueueIn(t.Context(), tx, reqs[1]) }))
	require.NoError(t, workOff(t.Context(), q, reqs))
}

// workOff runs q until it has handled each of reqs, which are of one kind.
func workOff(ctx context.Context, q *tasks.Queue, reqs []tasks.Request) error {
	ctx, stop := context.WithTimeout(ctx, await.Patience)
	defer stop()
	handled := make(chan tasks.Task, len(reqs))
	if err := q.Handle(reqs[0].Kind, func(_ context.Context, task tasks.Task) error { handled <- task; return nil }); err != nil {
		return err
	}
	ran := await.Go(func() error { return q.Run(ctx) })
	payloads := map[string][]byte{}
	for len(payloads) < len(reqs) && ctx.Err() == nil {
		select {
		case task := <-handled:
			payloads[task.Key] = task.Payload
		case <-ctx.Done():
		}
	}
	stop()
	err := <-ran
	for _, req := range reqs {
		if got, ok := payloads[req.Key]; !ok || !bytes.Equal(got, req.Payload) {
			return errors.Join(err, fmt.Errorf("the task %.20q did not arrive whole: %.20x", req.Key, got))
		}
	}
	return err
}

func checkSchedules(t *testing.T, c, plain target.Client) {
	ctx := t.Context()
	s, err := scheduler.New(c.Handle, c.Locker(t))
	require.NoError(t, err)
	entry := func(name string) scheduler.Entry {
		return scheduler.Entry{Name: name + awkwardText, Kind: awkwardText, Spec: "@daily", Arg: awkwardBytes}
	}
	require.NoError(t, s.Schedule(ctx, entry("own")))
	require.NoError(t, inTx(ctx, c, func(tx *sql.Tx) error { return s.ScheduleIn(ctx, tx, entry("passed")) }))
	require.EqualValues(t, 2, plain.Int(t, "SELECT count(*) FROM sqllock_schedules WHERE kind = ? AND arg = ?", []byte(awkwardText), []byte(awkwardBytes)))
}

// The largest result must fit MariaDB's default packet, however it is sent.
func TestTheLargestResultArrivesWhole(t *testing.T) {
	target.Each(t, target.Databases(servers.MariaDB), func(t *testing.T, tg target.Target) {
		g, err := idempotency.New(withParams(tg, "collation_connection=utf8_unicode_ci").Connect(t).Handle)
		require.NoError(t, err)
		defer g.Close(t.Context())
		value := bytes.Repeat([]byte{0xff}, idempotency.MaxResult)
		for range 2 {
			got, err := g.Do(t.Context(), idempotency.Request{Scope: "s", Key: "k"}, func(context.Context) ([]byte, error) { return value, nil })
			require.NoError(t, err)
			require.True(t, bytes.Equal(value, got.Value))
		}
	})
}

// In UTF-16 even the words in our statements would be stored as other bytes.
func TestAWideCharacterSetIsRefused(t *testing.T) {
	target.Each(t, target.Databases(servers.MySQL, servers.MariaDB), func(t *testing.T, tg target.Target) {
		tg = withParams(tg, "collation_connection=utf16_general_ci")
		errs := eachLock(t, tg)
		c := tg.Connect(t, sqldb.WithoutReaper())
		q, err := tasks.New(c.Handle, c.Locker(t))
		require.NoError(t, err)
		errs["EnqueueIn"] = inTx(t.Context(), c, func(tx *sql.Tx) error { return q.EnqueueIn(t.Context(), tx, tasks.Request{Kind: "k"}) })
		for name, err := range errs {
			assert.ErrorIs(t, err, lock.ErrUnsupported, name)
			assert.ErrorContains(t, err, "character_set_connection", name)
		}
	})
}
