package guard

import (
	"context"
	"database/sql"
	"reflect"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/memory"
	"github.com/sqllock/sqllock/sqldb"
)

func TestOnlyTransactionsFitTx(t *testing.T) {
	tx := reflect.TypeFor[sqldb.Tx]()
	require.True(t, reflect.TypeFor[*sql.Tx]().Implements(tx))
	require.False(t, reflect.TypeFor[*sql.DB]().Implements(tx))
	require.False(t, reflect.TypeFor[*sql.Conn]().Implements(tx))
}

// The handles here keep pgx's default settings, through PgBouncer too.
func TestLeases(t *testing.T) {
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		c := tg.Connect(t)
		l := c.Locker(t)

		t.Run("held, then released", func(t *testing.T) {
			for _, key := range []string{key, "\x00\xff'", string(make([]byte, 1024))} {
				lease := acquire(bounded(t), t, l, key)
				require.NoError(t, guard(lease.Context(), c))
				require.NoError(t, guard(lease.Context(), c))
				require.NoError(t, lease.Release(t.Context()))
				require.ErrorIs(t, guard(lease.Context(), c), lock.ErrLost)
				require.ErrorIs(t, guard(context.WithoutCancel(lease.Context()), c), lock.ErrLost)
			}
		})

		t.Run("missing", func(t *testing.T) {
			err := guard(t.Context(), c)
			require.ErrorContains(t, err, "holds none")
			require.NotErrorIs(t, err, lock.ErrLost)
		})

		t.Run("lost", func(t *testing.T) {
			lease, err := l.Acquire(bounded(t), "lost", lock.WithMaxHold(time.Millisecond))
			require.NoError(t, err)
			<-lease.Context().Done()
			require.ErrorIs(t, guard(context.WithoutCancel(lease.Context()), c), lock.ErrLost)
			require.ErrorIs(t, lease.Release(t.Context()), lock.ErrLost)
		})

		t.Run("cancelled", func(t *testing.T) {
			ctx, cancel := context.WithCancel(acquire(bounded(t), t, l, key).Context())
			cancel()
			err := guard(ctx, c)
			require.ErrorIs(t, err, context.Canceled)
			require.NotErrorIs(t, err, lock.ErrLost)
		})

		t.Run("nested", func(t *testing.T) {
			outer := acquire(bounded(t), t, l, "nested outer")
			again := acquire(outer.Context(), t, l, "nested outer")
			inner := acquire(again.Context(), t, l, "nested inner")
			require.NoError(t, guard(inner.Context(), c))
			for _, key := range []string{"nested outer", "nested inner"} {
				require.EqualValues(t, 1, tg.ForQueries().Connect(t).Int(t, "SELECT count(*) FROM sqllock_fences WHERE lock_key = ?", []byte(key)))
			}
			require.NoError(t, outer.Release(t.Context()))
			require.ErrorIs(t, guard(inner.Context(), c), lock.ErrLost)
		})

		t.Run("of another driver", func(t *testing.T) {
			lease := acquire(bounded(t), t, target.Client{Driver: memory.New()}.Locker(t), key)
			require.NoError(t, guard(lease.Context(), c))
			require.NoError(t, lease.Release(t.Context()))
			require.ErrorIs(t, guard(context.WithoutCancel(lease.Context()), c), lock.ErrLost)
		})

		// The holder has not heard yet, so only asking the database can tell.
		t.Run("forgotten by the database", func(t *testing.T) {
			c := tg.Connect(t)
			lease := acquire(bounded(t), t, c.Locker(t), "forgotten")
			forget(t, tg)
			tx := begin(t, tg.Connect(t))
			require.ErrorIs(t, fence.Guard(lease.Context(), c.Handle, tx), lock.ErrLost)
		})
	})
}

// forget has the database drop every lock behind its holder's back.
func forget(t *testing.T, tg target.Target) {
	c := tg.ForQueries().Connect(t)
	c.SetMaxOpenConns(1)
	switch {
	case tg.Strategy == "uniquekey":
		c.MustExec(t, "DELETE FROM sqllock_locks")
	case tg.Kind.IsPostgres():
		c.MustExec(t, `SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity
			WHERE datname = current_database() AND usename = current_user AND pid <> pg_backend_pid()
			  AND pid IN (SELECT pid FROM pg_locks WHERE locktype IN ('advisory', 'transactionid'))`)
	default:
		const other = "SELECT COALESCE(MAX(id), 0) FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"
		for id := c.Int(t, other); id != 0; id = c.Int(t, other) {
			_, _ = c.ExecContext(t.Context(), "KILL ?", id) // it may have just ended
		}
	}
}
