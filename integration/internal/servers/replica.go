package servers

import (
	"context"
	"errors"
	"fmt"
	"net"
	"testing"

	"github.com/stretchr/testify/require"
)

// ReplicaOption configures [Server.StartReplica].
type ReplicaOption func(*config)

// Upstream makes a replica follow its primary through addr, such as a proxy's.
func Upstream(addr string) ReplicaOption { return func(c *config) { c.upstream.Addr = addr } }

// StartReplica runs a read-only, asynchronous replica of a private server and
// returns when it has caught up. [Database.Via] reaches a database on it.
func (s *Server) StartReplica(t testing.TB, opts ...ReplicaOption) *Server {
	t.Helper()
	s.mustBePrivate()
	require.NotEqual(t, PgBouncer, s.Kind, "PgBouncer has no replicas")
	c := config{kind: s.Kind, private: true, replica: true, upstream: s.admin}
	for _, opt := range opts {
		opt(&c)
	}
	r := start(t, c)
	r.upstream = s
	if s.Kind != Postgres {
		r.mustExec(follow(c.upstream), "START REPLICA")
	}
	r.CatchUp()
	return r
}

// follow returns the statement that points a MySQL or MariaDB replica at
// primary. Both began as the same template, so it replays the whole binary log.
func follow(primary Database) string {
	statement := `CHANGE REPLICATION SOURCE TO SOURCE_HOST = '%s', SOURCE_PORT = %s,
		SOURCE_USER = '%s', SOURCE_PASSWORD = '%s', GET_SOURCE_PUBLIC_KEY = 1,
		SOURCE_CONNECT_RETRY = 1, SOURCE_RETRY_COUNT = 86400, SOURCE_AUTO_POSITION = 1`
	if primary.Kind == MariaDB {
		statement = `CHANGE MASTER TO MASTER_HOST = '%s', MASTER_PORT = %s,
			MASTER_USER = '%s', MASTER_PASSWORD = '%s',
			MASTER_CONNECT_RETRY = 1, MASTER_USE_GTID = slave_pos`
	}
	host, port, _ := net.SplitHostPort(primary.Addr)
	return fmt.Sprintf(statement, host, port, primary.user.name, primary.user.password)
}

// progress holds a query for a primary's position, and one that gives 1 once
// a replica has applied it.
var progress = map[Kind]struct{ position, reached string }{
	Postgres: {"SELECT pg_current_wal_flush_lsn()::text", "SELECT (pg_last_wal_replay_lsn() >= '%s')::int"},
	MySQL:    {"SELECT @@gtid_executed", "SELECT GTID_SUBSET('%s', @@gtid_executed)"},
	MariaDB:  {"SELECT @@gtid_binlog_pos", "SELECT MASTER_GTID_WAIT('%s', 0.1) = 0"},
}

// CatchUp waits until a replica has applied all that its primary has committed.
func (s *Server) CatchUp() {
	s.t.Helper()
	s.mustBeReplica()
	queries := progress[s.Kind]
	require.NoError(s.t, bounded(func(ctx context.Context) error {
		position, err := s.upstream.admin.value(ctx, queries.position)
		if err != nil {
			return err
		}
		return poll(ctx, func() error {
			reached, err := s.admin.value(ctx, fmt.Sprintf(queries.reached, position))
			if err == nil && reached != "1" {
				return errors.New("the replica has not reached " + position)
			}
			return err
		})
	}))
}

// Promote makes a replica a writable primary, without waiting for it to catch
// up. The old primary is left as it is.
func (s *Server) Promote() {
	s.t.Helper()
	s.mustBeReplica()
	if s.Kind == Postgres {
		s.mustExec("SELECT pg_promote()")
	} else {
		s.mustExec("STOP REPLICA", "RESET REPLICA ALL", "SET GLOBAL read_only = OFF")
	}
	s.local.replica, s.upstream = false, nil
}

func (s *Server) mustBeReplica() {
	s.t.Helper()
	require.True(s.t, s.local != nil && s.local.replica, "the %s server is not a replica", s.Kind)
}

func (s *Server) mustExec(statements ...string) {
	s.t.Helper()
	require.NoError(s.t, bounded(func(ctx context.Context) error { return s.admin.exec(ctx, statements...) }))
}
