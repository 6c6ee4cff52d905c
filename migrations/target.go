package migrations

import (
	"cmp"
	"context"
	"embed"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/golang-migrate/migrate/v4/database"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/inventory"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

//go:embed *.sql
var sqlFiles embed.FS

var (
	statement      = stmt.Load(sqlFiles)
	lock           = statement("lock", dialect.Sessions)
	limitTableWait = statement("limit_table_wait", dialect.Sessions)
	createVersions = statement("create_versions")
	readVersion    = statement("read_version")
	clearVersion   = statement("clear_version")
	writeVersion   = statement("write_version")
)

// frozen is how long a silent migrator may keep the others out.
const frozen = 30 * time.Second

// A target is golang-migrate's view of one connection. The library's own
// drivers close the application's pool, hang behind PgBouncer, and leave the
// version dirty after a kill.
type target struct {
	// cleared means that the version table is empty, as Down leaves it before it drops anything.
	cleared bool
	ctx     context.Context
	conn    *store.Conn
	dialect dialect.Dialect
	// tableWait limits each wait for a table that an open transaction is using.
	tableWait time.Duration
	// down runs every down file, whatever the version, having first cleared it.
	// A kill then leaves no version that claims a table which is gone.
	down bool
	// existing is as of the last call to Version.
	existing inventory.Inventory
	// err is the first failure, after which files are only read: golang-migrate
	// would leave a goroutine behind for each one that it had fetched ahead.
	err error
}

// exclusively runs fn with other migrators shut out, and in one transaction
// where DDL allows it.
func (t *target) exclusively(fn func() error) error {
	body := func() error {
		for held := !lock.In(t.dialect); !held; {
			if err := t.conn.Query(t.ctx, lock, store.Into(&held)); err != nil {
				return err
			}
		}
		if limitTableWait.In(t.dialect) { // after the lock, whose wait holds up nobody
			if _, err := t.conn.Exec(t.ctx, limitTableWait, store.Ceil(t.tableWait, time.Second)); err != nil {
				return err
			}
		}
		if err := t.conn.PrepareSchema(t.ctx); err != nil {
			return err
		}
		if _, err := t.conn.Exec(t.ctx, createVersions); err != nil {
			return err
		}
		return fn()
	}
	if t.dialect.Has(dialect.TransactionalDDL) {
		return t.conn.Tx(t.ctx, frozen, body)
	}
	defer t.conn.Break() // ending the session frees the lock
	if err := t.conn.LimitIdle(t.ctx, frozen); err != nil {
		return err
	}
	return body()
}

func (t *target) Run(migration io.Reader) error {
	text, err := io.ReadAll(migration)
	// A file that has nothing to add is left out, as it could lock a table that is in use.
	if err == nil && t.err == nil && (t.down || len(t.existing.Lacks(string(text))) > 0) {
		t.err = t.conn.Script(t.ctx, string(text))
	}
	return err
}

// Version trusts the recorded version only where what exists cannot tell: if it
// is a newer build's, or another tool has left it dirty.
func (t *target) Version() (version int, dirty bool, err error) {
	t.existing, err = inventory.Take(t.ctx, t.conn, t.dialect)
	if err == nil && slices.Contains(t.existing, "sqllock_migrations") {
		err = t.conn.Query(t.ctx, readVersion, store.Into(&version, &dirty))
		t.cleared = version == 0
	}
	switch newest := latest(t.dialect); {
	case t.down:
		return max(version, newest), false, err
	case dirty || version > newest:
		return version, dirty, err
	}
	version, _ = t.existing.Version(Files, t.dialect)
	return cmp.Or(version, database.NilVersion), false, err
}

// SetVersion never marks a version dirty. After a kill, either the transaction
// is gone or the file, a single statement, is applied again.
func (t *target) SetVersion(version int, dirty bool) error {
	// golang-migrate calls it with dirty before a file, and without after.
	if t.err != nil || dirty != t.down {
		return nil
	}
	write := func() error {
		_, err := t.conn.Exec(t.ctx, clearVersion)
		if err == nil && !t.down {
			_, err = t.conn.Exec(t.ctx, writeVersion, int64(version))
		}
		return err
	}
	if !t.dialect.Has(dialect.TransactionalDDL) {
		t.err = t.conn.Tx(t.ctx, frozen, write)
	} else {
		t.err = write()
	}
	return nil
}

// The lock is taken before golang-migrate starts, as its own wait cannot be cancelled.
func (*target) Lock() error   { return nil }
func (*target) Unlock() error { return nil }
func (*target) Close() error  { return nil }

func (*target) Open(string) (database.Driver, error) { return nil, errors.ErrUnsupported }
func (*target) Drop() error                          { return errors.ErrUnsupported }
