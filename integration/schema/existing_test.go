package schema

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/migrations"
)

func TestUpMendsAPartialRestore(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		ctx, c := bounded(t), tg.ForQueries().Connect(t)
		losses := map[dialect.Dialect][]string{
			dialect.Postgres: {"DROP FUNCTION sqllock_wait_anchor, sqllock_wait_advisory", "DROP FUNCTION sqllock_try_fence, sqllock_take_fence", "DROP INDEX sqllock_requests_unsettled"},
			dialect.MySQL:    {"DELETE FROM sqllock_counters", "DROP INDEX state ON sqllock_requests"},
			dialect.SQLite:   {"DROP INDEX sqllock_requests_unsettled"},
		}[c.Dialect]
		for _, loss := range append(losses, "DROP TABLE sqllock_fences", "DROP TABLE sqllock_locks", "DROP TABLE sqllock_tasks", "DROP TABLE sqllock_task_requests") {
			for range 2 { // the second time, the loss itself shows that Up had mended it
				c.MustExec(t, loss)
				status, err := migrations.Check(ctx, c.Handle)
				require.NoError(t, err)
				require.Less(t, status.Version, status.Latest, loss)
				require.NoError(t, migrations.Up(ctx, c.Handle))
				require.EqualValues(t, status.Latest, c.Int(t, "SELECT version FROM sqllock_migrations"))
			}
		}
		requireCurrent(t, tg)
	})
}

func TestVersionOfAnotherToolsSchema(t *testing.T) {
	eachEmpty(t, target.Databases(), func(t *testing.T, tg target.Target) {
		c := tg.ForQueries().Connect(t)
		apply(t, c.DB, c.Dialect.String())
		requireCurrent(t, tg)
	})
}
