package cron

import (
	"context"
	"database/sql"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/scheduler"
)

// Everything is at its default, and the user may open fewer connections than the
// instance has workers for transactions.
func TestManyTransactionsOnFewConnections(t *testing.T) {
	const jobs, connections = 300, 8
	pairs := append(target.Pairs(servers.Postgres), target.Databases(servers.MySQL, servers.MariaDB, target.SQLite)...)
	target.Each(t, pairs, func(t *testing.T, tg target.Target) {
		observer := tg
		if tg.Kind != target.SQLite {
			tg.Server.LimitConnections(t, connections)
			observer.Server = tg.Server.Admin()
		}
		c, db := tg.Connect(t), observer.Connect(t)
		c.MustExec(t, "CREATE TABLE invoices (tenant VARCHAR(16), attempt BIGINT)")
		s, err := scheduler.New(c.Handle, c.Locker(t), scheduler.WithLogger(target.Logger(t)))
		require.NoError(t, err)
		in := &instance{s, c, t}
		spec, tick := daily(10 * time.Minute)
		for i := range jobs {
			require.NoError(t, in.AddTx(fmt.Sprint(i), spec, func(ctx context.Context, tx *sql.Tx, run scheduler.Run) error {
				time.Sleep(10 * time.Millisecond) // its work
				_, err := tx.ExecContext(ctx, c.SQL("INSERT INTO invoices VALUES (?, ?)"), run.Job, run.Attempt)
				return err
			}))
		}
		stop := in.start()
		await.Until(t, "the jobs are known", func() bool { return db.Int(t, "SELECT count(*) FROM sqllock_jobs") == jobs })
		require.NoError(t, stop())
		in.overdueSince(tick)

		stop = in.start()
		for written := int64(0); written < jobs; {
			before := written
			await.Until(t, fmt.Sprint("more invoices than ", before), func() bool {
				written = db.Int(t, "SELECT count(*) FROM invoices")
				return written > before
			})
		}
		require.NoError(t, stop())
		for _, query := range []string{
			"SELECT count(*) FROM invoices",
			"SELECT count(DISTINCT tenant) FROM invoices WHERE attempt = 1",
			"SELECT count(*) FROM sqllock_runs WHERE attempt > 0",
			"SELECT count(*) FROM sqllock_runs WHERE attempt = 1 AND outcome = 'succeeded'",
		} {
			require.EqualValues(t, jobs, db.Int(t, query), query)
		}
	})
}

func TestWorkersAreBounded(t *testing.T) {
	const jobs, workers = 12, 3
	in := newInstance(t, onPostgres(t), scheduler.WithWorkers(workers))
	var running atomic.Int64
	seen := make(chan int64, jobs)
	for i := range jobs {
		require.NoError(t, in.Add(fmt.Sprint(i), rarely, func(context.Context, scheduler.Run) error {
			seen <- running.Add(1)
			time.Sleep(100 * time.Millisecond) // its work
			running.Add(-1)
			return nil
		}))
		require.NoError(t, in.RunNow(t.Context(), fmt.Sprint(i)))
	}
	in.start()
	for range jobs {
		require.LessOrEqual(t, await.Value(t, seen), int64(workers))
	}
}
