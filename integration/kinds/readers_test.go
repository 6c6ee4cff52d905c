package kinds

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
)

// The locker renews a grant that was slow in coming. Here that renewal starts
// before the reader's row expires, and a trigger holds its commit back until after.
func TestAReaderRenewedAcrossItsExpiryHearsOfTheWriter(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		ctx, cancel := context.WithTimeout(t.Context(), await.Patience)
		defer cancel()
		script, resume := []string{
			`CREATE TRIGGER stall AFTER UPDATE ON sqllock_locks FOR EACH ROW
			 IF NEW.owner = 'reader' THEN DO GET_LOCK(DATABASE(), 60), RELEASE_LOCK(DATABASE()); END IF`,
			"DO GET_LOCK(DATABASE(), 60)",
		}, "DO RELEASE_LOCK(DATABASE())"
		if tg.Kind.IsPostgres() {
			script, resume = []string{
				"CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END'",
				"CREATE TRIGGER stall AFTER UPDATE ON sqllock_locks FOR EACH ROW WHEN (NEW.owner = 'reader') EXECUTE FUNCTION stall()",
				"SELECT pg_advisory_lock(1)",
			}, "SELECT pg_advisory_unlock(1)"
		}
		staller, err := tg.Server.Admin().Open(t).Conn(ctx)
		require.NoError(t, err)
		defer staller.Close()
		for _, statement := range script {
			_, err := staller.ExecContext(ctx, statement)
			require.NoError(t, err)
		}

		client, err := tg.Connect(t).Driver.Open()
		require.NoError(t, err)
		defer client.Close(ctx)
		reader, err := client.Acquire(ctx, driver.Request{Key: "k", ID: "reader", Shared: true, TTL: 2 * time.Second})
		require.NoError(t, err)
		defer func() { _ = reader.Release(ctx) }()
		renewed := await.Go(func() error { return reader.Renew(ctx) })

		require.NoError(t, tg.Connect(t).Locker(t).Do(ctx, "k", func(context.Context) error {
			_, err := staller.ExecContext(ctx, resume)
			assert.ErrorIs(t, await.Value(t, renewed), lock.ErrLost)
			return err
		}))
	})
}

// It is not parallel, since its callers spin and would starve the other tests.
func TestAReadersTokenIsAboveEveryEarlierWriters(t *testing.T) {
	tg := target.New(t, target.Pair{Strategy: "uniquekey", Kind: target.SQLite})
	var written, reads atomic.Int64
	var all sync.WaitGroup
	for i := range 6 {
		l, reader := tg.Connect(t).Locker(t), i%2 == 0
		var opts []lock.Option
		if reader {
			opts = append(opts, lock.Shared())
		}
		all.Go(func() {
			for reads.Load() < 300 && !t.Failed() {
				err := l.TryDo(t.Context(), "k", func(ctx context.Context) error {
					lease, _ := lock.FromContext(ctx)
					token, err := lease.Token(ctx)
					if assert.Greater(t, token, written.Load()); reader {
						reads.Add(1)
					} else {
						written.Store(token)
					}
					return err
				}, opts...)
				assert.True(t, err == nil || errors.Is(err, lock.ErrBusy), err)
			}
		})
	}
	all.Wait()
}

func TestAWriterThatOnlyTriesMakesNoReaderBusy(t *testing.T) {
	target.Each(t, target.Pairs(servers.MySQL, servers.MariaDB), func(t *testing.T, tg target.Target) {
		ctx, stop := context.WithTimeout(t.Context(), await.Patience)
		defer stop()
		readers, writer := tg.Connect(t).Locker(t), tg.Connect(t).Locker(t)
		free := func(context.Context) error { return nil }
		keeper, err := tg.Connect(t).Locker(t).Acquire(ctx, "k", lock.Shared())
		require.NoError(t, err)
		defer func() { assert.NoError(t, keeper.Release(t.Context())) }()

		var over atomic.Bool
		tried := await.Go(func() error {
			for !over.Load() {
				if err := writer.TryDo(ctx, "k", free); !errors.Is(err, lock.ErrBusy) {
					return fmt.Errorf("the writer's try: %w", err)
				}
				time.Sleep(time.Millisecond)
			}
			return nil
		})
		for range 50 {
			assert.NoError(t, readers.TryDo(ctx, "k", free, lock.Shared()))
		}
		over.Store(true)
		require.NoError(t, await.Value(t, tried))
	})
}
