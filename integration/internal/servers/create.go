package servers

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// DatabaseOption configures [Server.NewDatabase].
type DatabaseOption func(*databaseConfig)

type databaseConfig struct{ charset, prototype string }

// Charset sets a MySQL or MariaDB database's character set (default utf8mb4).
// Postgres ignores it.
func Charset(name string) DatabaseOption { return func(c *databaseConfig) { c.charset = name } }

// NewDatabase creates an empty database and an ordinary user of the same name
// who owns it. On a shared server both are dropped at cleanup, whoever is still
// connected; on a private one they go with the server.
func (s *Server) NewDatabase(t testing.TB, opts ...DatabaseOption) Database {
	t.Helper()
	if s.Kind == PgBouncer && s.upstream != nil {
		// The cleanup must work after this PgBouncer has been killed.
		d := s.upstream.NewDatabase(t, opts...).Via(s.Addr)
		d.Kind = PgBouncer
		return d
	}
	config := databaseConfig{charset: "utf8mb4"}
	for _, opt := range opts {
		opt(&config)
	}

	d := s.admin
	d.Name = "test_" + strings.ToLower(rand.Text()[:12])
	d.user = login{d.Name, rand.Text()}
	if s.local == nil {
		t.Cleanup(func() {
			assert.NoError(t, bounded(func(ctx context.Context) error { return s.drop(ctx, d.Name) }))
		})
	}
	require.NoError(t, bounded(func(ctx context.Context) error { return s.create(ctx, d.user, config) }))
	return d
}

func (s *Server) create(ctx context.Context, owner login, config databaseConfig) error {
	name := owner.name
	if s.Kind.IsPostgres() {
		return s.admin.exec(ctx,
			fmt.Sprintf("CREATE USER %s PASSWORD '%s'", name, owner.password),
			// Unlike template1, template0 never has a session that blocks the copy.
			fmt.Sprintf("CREATE DATABASE %[1]s OWNER %[1]s TEMPLATE %s", name, cmp.Or(config.prototype, "template0")))
	}
	return s.admin.session(func(db *sql.DB) error {
		err := execAll(ctx, db,
			fmt.Sprintf("CREATE DATABASE %s CHARACTER SET %s", name, config.charset),
			fmt.Sprintf("CREATE USER %s IDENTIFIED BY '%s'", name, owner.password),
			fmt.Sprintf("GRANT ALL ON %[1]s.* TO %[1]s", name))
		if err != nil || config.prototype == "" {
			return err
		}
		return copyTables(ctx, db, config.prototype, name)
	})
}

func (s *Server) drop(ctx context.Context, name string) error {
	if s.Kind.IsPostgres() {
		return s.admin.exec(ctx,
			fmt.Sprintf("DROP DATABASE IF EXISTS %s WITH (FORCE)", name),
			"DROP USER IF EXISTS "+name)
	}
	return s.admin.session(func(db *sql.DB) error {
		// The user goes first, so that a killed client cannot come back.
		if err := execAll(ctx, db, "DROP USER IF EXISTS "+name); err != nil {
			return err
		}
		if err := killSessions(ctx, db, name); err != nil {
			return err
		}
		return execAll(ctx, db, "DROP DATABASE IF EXISTS "+name)
	})
}

// killSessions ends the MySQL sessions whose locks could block dropping a database.
func killSessions(ctx context.Context, db *sql.DB, name string) error {
	rows, err := db.QueryContext(ctx, "SELECT id FROM information_schema.processlist WHERE ? IN (db, user)", name)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		var id int64
		if err := rows.Scan(&id); err != nil {
			return err
		}
		_, _ = db.ExecContext(ctx, fmt.Sprintf("KILL %d", id)) // it may have just ended
	}
	return rows.Err()
}
