package schema

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/memory"
	"github.com/sqllock/sqllock/metrics"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/txlock"
)

// unowned is background work that has nothing to close, with a table that it reads.
var unowned = map[string]struct {
	table string
	start func(*testing.T, *sqldb.DB, *sql.Tx)
}{
	"txlock's cleanup": {"sqllock_counters", func(t *testing.T, db *sqldb.DB, tx *sql.Tx) {
		require.NoError(t, txlock.Lock(bounded(t), db, tx, "key"))
	}},
	"a scrape's count": {"sqllock_tasks", func(t *testing.T, db *sqldb.DB, _ *sql.Tx) {
		locker, err := lock.New(memory.New())
		require.NoError(t, err)
		t.Cleanup(func() { _ = locker.Close(context.Background()) })
		queue, err := tasks.New(db, locker)
		require.NoError(t, err)
		go metrics.QueueDepth(queue).Collect(make(chan prometheus.Metric, 1))
	}},
}

func TestStalledWorkEndsWithThePool(t *testing.T) {
	// Each closes the pool, and returns when it has all its connections back.
	for name, open := range map[string]func(*testing.T, target.Target) (*sqldb.DB, func()){
		"sql.DB": func(t *testing.T, tg target.Target) (*sqldb.DB, func()) {
			c := tg.Connect(t)
			return c.Handle, func() {
				for _ = c.Close(); c.Stats().InUse > 0; {
					time.Sleep(10 * time.Millisecond)
				}
			}
		},
		"pgxpool": func(t *testing.T, tg target.Target) (*sqldb.DB, func()) {
			pool, err := pgxpool.New(t.Context(), tg.URL())
			require.NoError(t, err)
			return pgdb.FromPool(pool), pool.Close
		},
		"sql.DB over pgxpool": func(t *testing.T, tg target.Target) (*sqldb.DB, func()) {
			pool, err := pgxpool.New(t.Context(), tg.URL())
			require.NoError(t, err)
			db := stdlib.OpenDBFromPool(pool)
			t.Cleanup(func() { _ = db.Close() })
			return pgdb.New(db), pool.Close
		},
	} {
		for work, w := range unowned {
			t.Run(name+"/"+work, func(t *testing.T) {
				target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
					c := tg.Connect(t)
					tx := begin(t, c.DB)
					_, err := tx.ExecContext(bounded(t), "LOCK TABLE "+w.table)
					require.NoError(t, err)
					handle, closePool := open(t, tg)
					w.start(t, handle, tx)
					await.Until(t, "the work waits for the table", func() bool {
						return c.Int(t, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'") > 0
					})

					closed, done := context.WithCancel(t.Context())
					go func() { closePool(); done() }()
					select {
					case <-closed.Done():
					case <-time.After(patience / 2): // the work gives up by itself after a minute
						require.Fail(t, "the work kept its connection")
					}
				})
			})
		}
	}
}
