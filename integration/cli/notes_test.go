package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/sqldb"
)

func awaitListed(t *testing.T, c target.Client, n int) (locks []admin.Lock) {
	t.Helper()
	await.Until(t, "the holders are listed", func() bool {
		var err error
		locks, err = admin.Locks(t.Context(), c.Handle)
		require.NoError(t, err)
		return len(locks) == n
	})
	return locks
}

func TestExpiredNoteIsWrittenAgain(t *testing.T) {
	target.Each(t, []target.Pair{{Strategy: "advisory", Kind: servers.Postgres}, {Strategy: "forupdate", Kind: servers.MySQL}}, func(t *testing.T, tg target.Target) {
		c := tg.Connect(t)
		lease, err := c.Locker(t).Acquire(t.Context(), "k")
		require.NoError(t, err)
		awaitListed(t, c, 1)
		c.MustExec(t, "UPDATE sqllock_locks SET expire_time = 1")
		awaitListed(t, c, 1)
		require.NoError(t, lease.Release(t.Context()))
		await.Until(t, "the note is withdrawn", func() bool { return c.Int(t, "SELECT count(*) FROM sqllock_locks WHERE expire_time > 1") == 0 })
	})
}

// InnoDB says that a row is locked, but not by whom.
func TestStaleNoteEndsNoSessionOnInnoDB(t *testing.T) {
	target.Each(t, []target.Pair{{Strategy: "forupdate", Kind: servers.MySQL}, {Strategy: "forupdate", Kind: servers.MariaDB}}, func(t *testing.T, tg target.Target) {
		ctx, app, c := t.Context(), tg.Connect(t), tg.Connect(t, sqldb.WithoutReaper())
		app.SetMaxIdleConns(10)
		lease, err := app.Locker(t).Acquire(ctx, "k")
		require.NoError(t, err)
		session := awaitListed(t, c, 1)[0].Session

		// Another owner makes the withdrawal fail, and the session goes back to the pool.
		c.MustExec(t, "UPDATE sqllock_locks SET owner = 'stale'")
		require.NoError(t, lease.Release(ctx))
		// The next holder has no note yet.
		next, err := c.BeginTx(ctx, nil)
		require.NoError(t, err)
		defer next.Rollback()
		require.NoError(t, next.QueryRow("SELECT 1 FROM sqllock_anchors WHERE lock_key = 'k' FOR UPDATE").Scan(new(int)))

		evicted, err := admin.Release(ctx, c.Handle, admin.Eviction{Key: "k"})
		require.NoError(t, err)
		require.Empty(t, evicted)

		// A note of schema 9 has no mark.
		c.MustExec(t, "UPDATE sqllock_locks SET lock_key = REPLACE(lock_key, 'sqllock:mark:', '')")
		_, err = admin.Release(ctx, c.Handle, admin.Eviction{Key: "k"})
		require.ErrorIs(t, err, admin.ErrNeedsForce)
		require.EqualValues(t, 1, c.Int(t, "SELECT count(*) FROM information_schema.processlist WHERE id = ?", session))
	})
}

func TestShortCommandReaps(t *testing.T) {
	h, tg := on(t, target.SQLite)
	c := tg.Connect(t)
	c.MustExec(t, "INSERT INTO sqllock_locks VALUES (?, '', '', 0, 1)", []byte("dead"))
	h.run(0, "run", "k", "true")
	require.Zero(t, c.Int(t, "SELECT count(*) FROM sqllock_locks"))
}
