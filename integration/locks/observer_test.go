package locks

import (
	"database/sql"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
)

// An observer sees, as the superuser, the sessions of one test's database user.
type observer struct {
	t  *testing.T
	tg target.Target
	db *sql.DB
}

func observe(t *testing.T, tg target.Target) observer {
	return observer{t, tg, tg.ForQueries().Server.Admin().Open(t)}
}

func (o observer) sessions(postgres, mysql string) (ids []int64) {
	o.t.Helper()
	query := "SELECT id FROM information_schema.processlist WHERE user = ? AND (" + mysql + ")"
	if o.tg.Kind.IsPostgres() {
		query = "SELECT pid FROM pg_stat_activity WHERE usename = $1 AND (" + postgres + ")"
	}
	rows, err := o.db.QueryContext(o.t.Context(), query, o.tg.Server.User())
	require.NoError(o.t, err)
	defer rows.Close()
	for rows.Next() {
		var id int64
		require.NoError(o.t, rows.Scan(&id))
		ids = append(ids, id)
	}
	require.NoError(o.t, rows.Err())
	return ids
}

// awaitBlocked returns once a session is queued for a lock inside the server.
func (o observer) awaitBlocked() {
	o.t.Helper()
	await.Until(o.t, "a waiter is blocked in the server", func() bool {
		return len(o.sessions(
			"wait_event_type = 'Lock' AND query LIKE '%sqllock_wait_%'",
			"state = 'User lock' AND info LIKE '%GET_LOCK(%, 1), NULL)' OR info LIKE '%sqllock_anchors%FOR UPDATE'")) > 0
	})
}

func (o observer) terminateAll() {
	o.t.Helper()
	statement := "KILL %d"
	if o.tg.Kind.IsPostgres() {
		statement = "SELECT pg_terminate_backend(%d)"
	}
	ids := o.sessions("true", "true")
	require.NotEmpty(o.t, ids)
	for _, id := range ids {
		_, _ = o.db.ExecContext(o.t.Context(), fmt.Sprintf(statement, id)) // it may have just ended
	}
}
