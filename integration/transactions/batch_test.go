package transactions

import (
	"context"
	"database/sql"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/txlock"
)

// eachBatchingClient runs fn on a pgxpool in each way that it can send a batch.
func eachBatchingClient(t *testing.T, fn func(t *testing.T, c *sqllock.Client, pool *pgxpool.Pool, observer target.Client)) {
	for mode, kind := range map[string]servers.Kind{"cache_statement": servers.Postgres, "describe_exec": servers.Postgres, "exec": servers.PgBouncer, "simple_protocol": servers.PgBouncer} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			tg := target.New(t, target.Pair{Strategy: "uniquekey", Kind: kind})
			observer := tg.ForQueries().Connect(t)
			observer.MustExec(t, "CREATE TABLE notes (body TEXT UNIQUE DEFERRABLE INITIALLY DEFERRED)")
			pool, err := pgxpool.New(t.Context(), tg.Server.With("default_query_exec_mode", mode).With("pool_max_conns", "4").With("application_name", "batching").URL())
			require.NoError(t, err)
			t.Cleanup(pool.Close)
			c, err := sqllock.Open(t.Context(), pgdb.FromPool(pool), sqllock.WithLogger(target.Logger(t)))
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, c.Close(context.Background())) })
			fn(t, c, pool, observer)
		})
	}
}

func TestAResultThatGoesWithCommitIsAllOrNothing(t *testing.T) {
	eachBatchingClient(t, func(t *testing.T, c *sqllock.Client, pool *pgxpool.Pool, observer target.Client) {
		do := func(key string, statements ...string) (idempotency.Result, error) {
			return c.Requests.DoTx(t.Context(), idempotency.Request{Key: key}, func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
				for _, statement := range statements {
					_, _ = tx.ExecContext(ctx, statement) // it hides any error
				}
				return []byte("it's \x00\xff"), nil
			})
		}
		const write = "INSERT INTO notes VALUES ('a')"
		for cause, statements := range map[string][]string{
			"transaction is aborted": {write, "SELECT 1/0"},
			"duplicate key":          {write, write},
			"the transaction ended":  {"ROLLBACK; BEGIN", write},
		} {
			_, err := do("k", statements...)
			require.ErrorContains(t, err, cause)
			require.Zero(t, observer.Int(t, "SELECT (SELECT count(*) FROM notes) + (SELECT count(*) FROM sqllock_requests)"), cause)
		}
		for _, replayed := range []bool{false, true} {
			result, err := do("k", write)
			require.NoError(t, err)
			require.Equal(t, idempotency.Result{Value: []byte("it's \x00\xff"), Replayed: replayed}, result)
		}
		require.EqualValues(t, 1, observer.Int(t, "SELECT count(*) FROM notes"))
		require.Equal(t, pool.Stat().NewConnsCount(), int64(pool.Stat().TotalConns()), "no failure has cost a connection")
	})
}

func TestABatchedBeginComesBeforeTheFunction(t *testing.T) {
	eachBatchingClient(t, func(t *testing.T, c *sqllock.Client, _ *pgxpool.Pool, observer target.Client) {
		failing := func(ctx context.Context, tx *sql.Tx) error {
			prepared, err := tx.PrepareContext(ctx, insertNote)
			require.NoError(t, err)
			defer prepared.Close()
			_, err = prepared.ExecContext(ctx, "undone")
			require.NoError(t, err)
			return errWork
		}
		require.ErrorIs(t, c.Tx(t.Context(), failing), errWork)
		require.ErrorIs(t, c.LockTx(t.Context(), "k", failing), errWork)

		require.NoError(t, c.Tasks.HandleTx("k", func(ctx context.Context, tx *sql.Tx, task tasks.Task) error {
			if task.Attempt == 1 {
				return errors.Join(failing(ctx, tx), tasks.Snooze(0))
			}
			_, err := tx.ExecContext(ctx, insertNote, "kept")
			return err
		}))
		require.NoError(t, c.Tasks.Enqueue(t.Context(), tasks.Request{Kind: "k", Key: "a"}))
		ctx, stop := context.WithCancel(t.Context())
		ran := await.Go(func() error { return c.Run(ctx) })
		await.Until(t, "the task is done", func() bool { info, _ := c.Tasks.Get(ctx, "k", "a"); return info.State == tasks.Done })
		stop()
		require.NoError(t, await.Value(t, ran))
		require.EqualValues(t, 1, observer.Int(t, "SELECT count(*) FROM notes WHERE body = 'kept'"))
		require.EqualValues(t, 1, observer.Int(t, "SELECT count(*) FROM notes"))
	})
}

func TestABatchedBeginPassesOverDeadConnections(t *testing.T) {
	t.Parallel()
	far, link := target.New(t, target.Pair{Strategy: "uniquekey", Kind: servers.Postgres}).Proxied(t)
	config, err := pgxpool.ParseConfig(far.Server.With("pool_max_conns", "4").URL())
	require.NoError(t, err)
	config.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	pool, err := pgxpool.NewWithConfig(t.Context(), config)
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	c, err := sqllock.Open(t.Context(), pgdb.FromPool(pool))
	require.NoError(t, err)
	defer c.Close(t.Context())
	calls := 0
	count := func(context.Context, *sql.Tx) error { calls++; return nil }
	for _, call := range []func() error{
		func() error { return c.Tx(t.Context(), count) },
		func() error { return c.LockTx(t.Context(), "k", count) },
		func() error { return c.RunOnce(t.Context(), "k", count) },
	} {
		var conns []*pgxpool.Conn
		for range 4 {
			conn, err := pool.Acquire(t.Context())
			require.NoError(t, err)
			conns = append(conns, conn)
		}
		for _, conn := range conns {
			conn.Release()
		}
		link.Reset()
		require.NoError(t, call())
	}
	require.Equal(t, 3, calls)
}

func TestAPgxTxThatIsKeptPastDoTxIsClosed(t *testing.T) {
	eachBatchingClient(t, func(t *testing.T, c *sqllock.Client, _ *pgxpool.Pool, observer target.Client) {
		var kept pgx.Tx
		_, err := c.Requests.DoTx(t.Context(), idempotency.Request{Key: "k"}, func(ctx context.Context, _ *sql.Tx) ([]byte, error) {
			kept, _ = pgdb.TxFrom(ctx)
			return nil, nil
		})
		require.NoError(t, err)
		_, err = kept.Exec(t.Context(), "INSERT INTO notes VALUES ('late')")
		require.ErrorIs(t, err, pgx.ErrTxClosed)
		require.ErrorIs(t, kept.QueryRow(t.Context(), "SELECT 1").Scan(new(int)), pgx.ErrTxClosed)
		require.Zero(t, observer.Int(t, "SELECT count(*) FROM notes"))
	})
}

// A freezer stops its client just before each ROLLBACK, until the test ends.
type freezer struct {
	frozen chan<- error
	until  context.Context
}

func (f freezer) TraceQueryStart(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	if query.SQL == "rollback" && f.until.Err() == nil {
		f.frozen <- nil
		<-f.until.Done()
	}
	return ctx
}

func (freezer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

func TestATxlockThatFreezesAfterMeetingALeaseLeavesItsRowFree(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		a, frozen := newApp(t, tg), make(chan error, 1)
		config, err := pgxpool.ParseConfig(tg.Server.URL())
		require.NoError(t, err)
		until, thaw := context.WithCancel(t.Context())
		config.ConnConfig.Tracer = freezer{frozen, until}
		pool, err := pgxpool.NewWithConfig(t.Context(), config)
		require.NoError(t, err)
		defer pool.Close()
		defer thaw()

		lease := a.acquire(t, key)
		rival := await.Go(func() error { return txlock.Do(await.Bounded(t), pgdb.FromPool(pool), key, target.NothingIn) })
		require.NoError(t, await.Value(t, frozen))
		require.EqualValues(t, 1, a.Int(t, "SELECT count(*) FROM (SELECT FROM sqllock_locks WHERE lock_key = $1 FOR UPDATE SKIP LOCKED) AS free", []byte(key)))
		thaw()
		require.NoError(t, lease.Release(t.Context()))
		require.NoError(t, await.Value(t, rival))
	})
}

func TestAClaimThatCommitsAfterItsConnectionBrokeIsFreed(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		a := newApp(t, tg)
		far, link := tg.Proxied(t)
		guard, err := idempotency.New(far.Connect(t).Handle, idempotency.WithTTL(briefTTL), idempotency.WithLogger(target.Logger(t)))
		require.NoError(t, err)
		defer guard.Close(context.Background())
		// Like a flush, this commit is slow and cannot be cancelled.
		a.MustExec(t, `CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ DECLARE finish timestamptz := clock_timestamp() + '600 ms';
			BEGIN WHILE clock_timestamp() < finish LOOP
				BEGIN PERFORM pg_sleep_until(finish); EXCEPTION WHEN query_canceled THEN NULL; END;
			END LOOP; RETURN NULL; END $$`)
		a.MustExec(t, "CREATE CONSTRAINT TRIGGER slow AFTER INSERT ON sqllock_requests INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION slow()")
		var runs atomic.Int32
		do := func() error {
			_, err := guard.Do(t.Context(), idempotency.Request{Key: key}, func(context.Context) ([]byte, error) { runs.Add(1); return nil, nil })
			return err
		}
		first := await.Go(do)
		await.Until(t, "the claim is committing", func() bool {
			return a.Int(t, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'") > 0
		})
		link.Reset()
		_ = await.Value(t, first)
		await.Until(t, "a retry succeeds", func() bool { return do() == nil })
		require.EqualValues(t, 1, runs.Load())
	})
}

// Code that found no transaction would panic, or write through the pool.
func TestTxFromStillFindsTheTransactionOfACallerThatHasHungUp(t *testing.T) {
	eachBatchingClient(t, func(t *testing.T, c *sqllock.Client, _ *pgxpool.Pool, _ target.Client) {
		ctx, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		require.Error(t, c.LockTx(ctx, key, func(ctx context.Context, wrapper *sql.Tx) error {
			hangUp()
			ctx = context.WithoutCancel(ctx)
			await.Until(t, "it has been rolled back", func() bool {
				_, err := wrapper.ExecContext(ctx, "SELECT 1")
				return err != nil
			})
			tx, found := pgdb.TxFrom(ctx)
			require.True(t, found)
			_, err := tx.Exec(ctx, "SELECT 1")
			require.ErrorIs(t, err, pgx.ErrTxClosed)
			return nil
		}))
	})
}
