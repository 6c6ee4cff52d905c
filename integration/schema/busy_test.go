package schema

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/migrations"
)

// A statement that waits for a table's lock makes all later ones wait behind it.
func TestUpBehindAnOpenTransactionLetsOthersThrough(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.PgBouncer, servers.MySQL, servers.MariaDB), func(t *testing.T, tg target.Target) {
		const write = "DELETE FROM sqllock_requests WHERE request_key = 'none'"
		ctx, c := bounded(t), tg.ForQueries().Connect(t)
		drop, waiting := "DROP INDEX sqllock_requests_unsettled",
			"SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'relation'"
		if c.Dialect == dialect.MySQL {
			drop, waiting = "DROP INDEX state ON sqllock_requests",
				"SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND state = 'Waiting for table metadata lock'"
		}
		c.MustExec(t, drop)
		slow, err := c.BeginTx(ctx, nil)
		require.NoError(t, err)
		defer slow.Rollback()
		_, err = slow.ExecContext(ctx, write)
		require.NoError(t, err)

		migrator, migrated := tg.ForQueries().Connect(t), make(chan error, 1)
		go func() { migrated <- migrations.Up(ctx, migrator.Handle) }()
		await.Until(t, "Up waits for the table", func() bool { return c.Int(t, waiting) > 0 })
		_, err = c.ExecContext(ctx, write)
		require.NoError(t, err)

		require.NoError(t, slow.Commit())
		require.NoError(t, <-migrated)
		status, err := migrations.Check(ctx, c.Handle)
		require.NoError(t, err)
		require.Equal(t, status.Latest, status.Version)
	})
}
