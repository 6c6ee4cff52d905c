// Package target connects tests to a strategy on a database.
package target

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/proxy"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/sqldb"
)

// SQLite is the kind that needs no server.
const SQLite servers.Kind = "sqlite"

// Kinds lists every kind of database.
var Kinds = []servers.Kind{servers.Postgres, servers.MySQL, servers.MariaDB, servers.PgBouncer, SQLite}

// A Pair is a strategy on a kind of database.
type Pair struct {
	Strategy string
	Kind     servers.Kind
}

func (p Pair) String() string { return p.Strategy + "/" + string(p.Kind) }

// Pairs lists the supported pairs on the given kinds, or on all.
func Pairs(kinds ...servers.Kind) (pairs []Pair) {
	for _, strategy := range dburl.Strategies {
		for _, kind := range Kinds {
			refused := kind == SQLite && strategy != "uniquekey" || kind == servers.PgBouncer && strategy == "advisory"
			if !refused && (len(kinds) == 0 || slices.Contains(kinds, kind)) {
				pairs = append(pairs, Pair{strategy, kind})
			}
		}
	}
	return pairs
}

// Sample has each strategy and each kind of database at least once. It is for a test of what
// is built on a lock, when another test covers that lock on every pair.
func Sample() []Pair {
	return []Pair{
		{"uniquekey", servers.Postgres}, {"uniquekey", servers.MySQL}, {"uniquekey", SQLite},
		{"advisory", servers.MariaDB}, {"forupdate", servers.PgBouncer},
	}
}

// A Target is a database and the strategy to use on it.
type Target struct {
	Pair
	// Server is unset for SQLite.
	Server servers.Database
	path   string
}

// Each runs fn in parallel on a new, migrated database for each pair.
func Each(t *testing.T, pairs []Pair, fn func(*testing.T, Target)) {
	t.Parallel()
	for _, p := range pairs {
		t.Run(p.String(), func(t *testing.T) {
			t.Parallel()
			fn(t, New(t, p))
		})
	}
}

// EachDatabase is Each on every kind of database, for tests that no strategy bears on.
func EachDatabase(t *testing.T, fn func(*testing.T, Target)) { Each(t, Databases(), fn) }

// Databases is uniquekey on every kind, for tests that no strategy bears on.
func Databases(kinds ...servers.Kind) []Pair {
	return slices.DeleteFunc(Pairs(kinds...), func(p Pair) bool { return p.Strategy != "uniquekey" })
}

// Empty returns a new database without tables, on the shared server.
func Empty(t testing.TB, p Pair, opts ...servers.DatabaseOption) Target {
	if p.Kind == SQLite {
		return Target{Pair: p, path: filepath.Join(scratch(t), "locks.db")}
	}
	creating <- struct{}{}
	defer func() { <-creating }()
	return Target{Pair: p, Server: servers.Shared(t, p.Kind).NewDatabase(t, opts...)}
}

// scratch returns a folder, until cleanup, beside the servers' files.
func scratch(t testing.TB) string {
	dir, err := servers.Scratch()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	return dir
}

// New returns a new, migrated database on the shared server. On Postgres its user has the
// tables through a role, so a test that revokes a right needs Empty and Migrated.
func New(t testing.TB, p Pair) Target {
	if p.Kind == SQLite {
		return Empty(t, p).Migrated(t)
	}
	return Empty(t, p, servers.CopyOf(prototype(t, p.Kind)))
}

// On returns a new, migrated database on a private server.
func On(t testing.TB, strategy string, s *servers.Server) Target {
	return Target{Pair: Pair{strategy, s.Kind}, Server: s.NewDatabase(t)}.Migrated(t)
}

// Migrated creates the tables.
func (tg Target) Migrated(t testing.TB) Target {
	t.Helper()
	db, err := dburl.Open(tg.URL())
	require.NoError(t, err)
	defer db.Close()
	require.NoError(t, migrations.Up(t.Context(), db.Handle))
	return tg
}

// URL is what dburl.Open takes, in this process or a child.
func (tg Target) URL() string {
	if tg.Kind == SQLite {
		return "sqlite:" + tg.path
	}
	return tg.Server.URL()
}

// ForQueries returns the target as an application with queries of its own would
// reach it: through PgBouncer, without pgx's prepared statements.
func (tg Target) ForQueries() Target {
	if tg.Kind == servers.PgBouncer {
		tg.Server = tg.Server.With("default_query_exec_mode", "exec")
	}
	return tg
}

// Proxied returns the target behind a new proxy.
func (tg Target) Proxied(t testing.TB) (Target, *proxy.Proxy) {
	p := proxy.Start(t, tg.Server.Addr)
	tg.Server = tg.Server.Via(p.Addr())
	return tg, p
}

// A Client is one pool on a target, as one process would have.
type Client struct {
	dburl.Database
	Driver driver.Driver
}

// Connect opens a pool, until cleanup.
func (tg Target) Connect(t testing.TB, opts ...sqldb.Option) Client {
	t.Helper()
	db, err := dburl.Open(tg.URL(), append([]sqldb.Option{sqldb.WithLogger(Logger(t))}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { db.Close() })
	d, err := db.Strategy(tg.Strategy)
	require.NoError(t, err)
	return Client{db, d}
}

// Locker returns a locker that is closed at cleanup.
func (c Client) Locker(t testing.TB, opts ...lock.Option) *lock.Locker {
	t.Helper()
	l, err := lock.New(c.Driver, append([]lock.Option{lock.WithLogger(Logger(t))}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
		defer cancel()
		require.NoError(t, l.Close(ctx))
	})
	return l
}

// MustExec runs a statement with ? placeholders.
func (c Client) MustExec(t testing.TB, query string, args ...any) {
	t.Helper()
	_, err := c.ExecContext(t.Context(), c.SQL(query), args...)
	require.NoError(t, err)
}

// Int runs a query with ? placeholders that returns one integer.
func (c Client) Int(t testing.TB, query string, args ...any) (n int64) {
	t.Helper()
	require.NoError(t, c.QueryRowContext(t.Context(), c.SQL(query), args...).Scan(&n))
	return n
}

// Logger logs to the test's output.
func Logger(t testing.TB) *slog.Logger { return slog.New(slog.NewTextHandler(t.Output(), nil)) }
