package servers

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
)

// LimitConnections has the server refuse d's user more than n connections.
// MySQL counts only those that were opened under some limit.
func (d Database) LimitConnections(t testing.TB, n int) {
	t.Helper()
	statement := "ALTER USER %s WITH MAX_USER_CONNECTIONS %d"
	if d.Kind.IsPostgres() {
		statement = "ALTER USER %s CONNECTION LIMIT %d"
	}
	require.NoError(t, bounded(func(ctx context.Context) error {
		return d.Admin().exec(ctx, fmt.Sprintf(statement, d.User(), n))
	}))
}

// LimitServerConnections sets how many connections a private PgBouncer opens to
// Postgres for each database that is first used afterwards.
func (s *Server) LimitServerConnections(n int) {
	s.t.Helper()
	s.mustBePrivate()
	console := s.admin
	console.Name = "pgbouncer"
	require.NoError(s.t, bounded(func(ctx context.Context) error {
		return console.exec(ctx, fmt.Sprintf("SET default_pool_size = %d", n))
	}))
}

// StartWithSmallLockTable runs a private Postgres whose lock table has 5,000 entries.
func StartWithSmallLockTable(t testing.TB) *Server {
	t.Helper()
	s := Start(t, Postgres)
	s.RestartWith("--max_locks_per_transaction=10")
	return s
}
