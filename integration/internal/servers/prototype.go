package servers

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
)

// Prototype returns a database for [CopyOf], which it creates if need be. Test binaries
// share it, so none drops it. On Postgres, what is made in it belongs to each copy's owner.
func (s *Server) Prototype(t testing.TB, name string) Database {
	t.Helper()
	d := s.admin
	d.Name = name
	create := "CREATE DATABASE IF NOT EXISTS " + name + " CHARACTER SET utf8mb4"
	if s.Kind.IsPostgres() {
		create = "CREATE DATABASE " + name + " TEMPLATE template0"
		d = d.With("role", "pg_database_owner")
	}
	err := bounded(func(ctx context.Context) error { return s.admin.exec(ctx, create) })
	if !isDuplicate(err) {
		require.NoError(t, err)
	}
	return d
}

func isDuplicate(err error) bool {
	const duplicateDatabase, uniqueViolation = "42P04", "23505"
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && (refusal.Code == duplicateDatabase || refusal.Code == uniqueViolation)
}

// CopyOf gives the new database the tables and rows of a [Server.Prototype].
func CopyOf(prototype string) DatabaseOption {
	return func(c *databaseConfig) { c.prototype = prototype }
}

// copyTables does for MySQL what a template does for Postgres.
func copyTables(ctx context.Context, db *sql.DB, from, to string) error {
	var list []byte
	const query = "SELECT JSON_ARRAYAGG(table_name) FROM information_schema.tables WHERE table_schema = ?"
	if err := db.QueryRowContext(ctx, query, from).Scan(&list); err != nil {
		return err
	}
	var tables []string
	if err := json.Unmarshal(list, &tables); err != nil {
		return err
	}
	for _, table := range tables {
		for _, step := range []string{"CREATE TABLE %s.%s LIKE %s.%[2]s", "INSERT INTO %s.%s SELECT * FROM %s.%[2]s"} {
			if _, err := db.ExecContext(ctx, fmt.Sprintf(step, to, table, from)); err != nil {
				return err
			}
		}
	}
	return nil
}
