package migrations

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/golang-migrate/migrate/v4"
	"github.com/golang-migrate/migrate/v4/source"
	"github.com/golang-migrate/migrate/v4/source/iofs"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/ids"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/sqldb"
)

// Files holds the migrations in golang-migrate's format, in the folders
// postgres, mysql (for MariaDB too) and sqlite. Each is safe to apply twice.
//
//go:embed postgres mysql sqlite
var Files embed.FS

// Status says how far a database has been migrated.
type Status struct {
	// Version is the last migration before the first whose tables or functions are
	// missing, whichever tool applied them. It is zero in an empty database.
	Version int
	// Latest is the newest version that this build knows.
	Latest int
}

// Up creates whatever is missing, even if the recorded version says otherwise. Any number of processes may call
// it at once, and it may be killed at any point. It changes nothing, and needs
// no rights beyond reading, if the schema is up to date or newer.
//
// It fails after about 20 seconds if an open transaction keeps it from a table that
// it must change, as the application's statements would otherwise queue behind it.
//
// On Postgres it also mends the sequence that orders tasks, if that has fallen behind, as
// after a move by logical replication.
func Up(ctx context.Context, db *sqldb.DB) error {
	if err := createMissing(ctx, db); err != nil {
		return err
	}
	// A user that only migrates may have no right to read the requests.
	if behind, err := ids.Mend(ctx, store.Of(db)); behind {
		return err
	}
	return nil
}

func createMissing(ctx context.Context, db *sqldb.DB) error {
	// The last statement of a Down that was killed may still be running, and holds the lock.
	if status, cleared, err := check(ctx, db); err != nil || status.Version >= status.Latest && !cleared {
		return err
	}
	return run(ctx, db, func(m *migrate.Migrate, t *target) error {
		if version, dirty, err := m.Version(); err == nil && !dirty && int(version) >= latest(t.dialect) {
			return nil // a newer build went first
		}
		return m.Up()
	})
}

// Down drops every sqllock table but the version table, with all that they hold.
// If it is interrupted, either it or [Up] can be called next. It refuses a schema
// that is newer than this build.
func Down(ctx context.Context, db *sqldb.DB) error {
	return run(ctx, db, func(m *migrate.Migrate, t *target) error {
		t.down = true
		return m.Down()
	})
}

// Check reads the database's version. It goes by what exists, unless a newer
// build has recorded its own.
func Check(ctx context.Context, db *sqldb.DB) (Status, error) {
	status, _, err := check(ctx, db)
	return status, err
}

func check(ctx context.Context, db *sqldb.DB) (status Status, cleared bool, err error) {
	s := store.Of(db)
	status.Latest = latest(s.Dialect())
	err = s.Run(ctx, func(c *store.Conn) error {
		t := &target{ctx: ctx, conn: c, dialect: s.Dialect()}
		version, dirty, err := t.Version()
		cleared = t.cleared
		status.Version = max(version, 0)
		if dirty {
			status.Version--
		}
		return err
	})
	return status, cleared, err
}

func latest(d dialect.Dialect) int {
	entries, _ := fs.ReadDir(Files, d.String()) // embedded, and sorted by name
	m, _ := source.Parse(entries[len(entries)-1].Name())
	return int(m.Version)
}

// While a migration waits for a table, the application's statements on that table wait
// behind it. So it waits briefly, steps aside for as long, and then waits twice as long.
const (
	firstTableWait = 2 * time.Second
	lastTableWait  = 4 * firstTableWait
)

func run(ctx context.Context, db *sqldb.DB, step func(*migrate.Migrate, *target) error) error {
	for wait := firstTableWait; ; wait *= 2 {
		err := runOnce(ctx, store.Of(db), wait, step)
		if !store.Is(err, store.LockTimeout) {
			return err
		}
		if wait >= lastTableWait {
			return fmt.Errorf("sqllock: an open transaction has kept a table from the migration for %v; end it, and migrate again: %w", wait, err)
		}
		if err := pause.For(ctx, wait); err != nil {
			return err
		}
	}
}

func runOnce(ctx context.Context, s *store.Store, tableWait time.Duration, step func(*migrate.Migrate, *target) error) error {
	return s.Run(ctx, func(c *store.Conn) error {
		t := &target{ctx: ctx, conn: c, dialect: s.Dialect(), tableWait: tableWait}
		return t.exclusively(func() error {
			files, err := iofs.New(Files, s.Dialect().String())
			if err != nil {
				return fmt.Errorf("sqllock: %w", err)
			}
			m, err := migrate.NewWithInstance("iofs", files, "sqllock", t)
			if err != nil {
				return fmt.Errorf("sqllock: %w", err)
			}
			defer m.Close()
			if err := step(m, t); err != nil && !errors.Is(err, migrate.ErrNoChange) {
				return fmt.Errorf("sqllock: migrating: %w", err)
			}
			return t.err
		})
	})
}
