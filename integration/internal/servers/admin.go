package servers

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"
)

// patience bounds every wait for a server. It allows for a loaded machine.
const patience = 2 * time.Minute

// session runs fn on a pool that is closed afterwards, so that this package
// leaves no connection or goroutine for a leak check to find.
func (d Database) session(fn func(*sql.DB) error) error {
	if d.Kind.IsPostgres() {
		// Prepared statements do not survive PgBouncer.
		d = d.With("default_query_exec_mode", "simple_protocol")
	}
	db, err := sql.Open(d.Driver(), d.DSN())
	if err != nil {
		return err
	}
	defer db.Close()
	return fn(db)
}

func (d Database) exec(ctx context.Context, statements ...string) error {
	return d.session(func(db *sql.DB) error { return execAll(ctx, db, statements...) })
}

func execAll(ctx context.Context, db *sql.DB, statements ...string) error {
	for _, statement := range statements {
		if _, err := db.ExecContext(ctx, statement); err != nil {
			return fmt.Errorf("%s: %w", statement, err)
		}
	}
	return nil
}

// value runs a query that gives one value.
func (d Database) value(ctx context.Context, query string) (string, error) {
	var value string
	err := d.session(func(db *sql.DB) error { return db.QueryRowContext(ctx, query).Scan(&value) })
	return value, err
}

// Version returns the server's version. PgBouncer tells only its admin users.
func (d Database) Version(ctx context.Context) (string, error) {
	switch d.Kind {
	case Postgres:
		return d.value(ctx, "SHOW server_version")
	case PgBouncer:
		d.Name = "pgbouncer"
		version, err := d.value(ctx, "SHOW VERSION")
		return strings.TrimPrefix(version, "PgBouncer "), err
	default:
		return d.value(ctx, "SELECT VERSION()")
	}
}

// poll calls try until it succeeds or ctx ends.
func poll(ctx context.Context, try func() error) error {
	for {
		err := try()
		if err == nil {
			return nil
		}
		select {
		case <-ctx.Done():
			return errors.Join(context.Cause(ctx), err)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// bounded runs fn for at most patience. It works during a test's cleanup,
// when the test's own context has ended.
func bounded(fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return fn(ctx)
}
