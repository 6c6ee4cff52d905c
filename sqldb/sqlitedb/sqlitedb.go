// Package sqlitedb makes a handle on a SQLite file, for the processes of one
// host. It uses modernc.org/sqlite and needs no cgo.
package sqlitedb

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"modernc.org/sqlite"
	code "modernc.org/sqlite/lib"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/sqldb"
)

// Open opens or creates the file at path with settings fit for several
// processes: a write-ahead log, and transactions that take the write lock at
// the start and wait up to 30 seconds for it.
func Open(path string) (*sql.DB, error) {
	if path == "" || path == ":memory:" {
		return nil, errors.New("sqllock: SQLite needs a file, as each connection to memory is a database of its own; for tests see lock/memory")
	}
	abs, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("sqllock: %w", err)
	}
	file := url.URL{
		Scheme:   "file",
		Path:     "/" + strings.TrimPrefix(filepath.ToSlash(abs), "/"),
		RawQuery: "_txlock=immediate&_pragma=busy_timeout(30000)",
	}
	db, err := sql.Open("sqlite", file.String())
	if err != nil {
		return nil, fmt.Errorf("sqllock: %w", err)
	}
	if err := useWAL(db); err != nil {
		_ = db.Close()
		return nil, fmt.Errorf("sqllock: open %q: %w", path, err)
	}
	return db, nil
}

// useWAL retries, since processes that switch a new file together get BUSY
// without waiting.
func useWAL(db *sql.DB) error {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	backoff := pause.Polling()
	for {
		_, err := db.ExecContext(ctx, "PRAGMA journal_mode = WAL")
		if err == nil || classify(err) != store.Conflict || backoff.Wait(ctx) != nil {
			return err
		}
	}
}

// New returns a handle on a pool from Open, or any other of modernc.org/sqlite.
func New(db *sql.DB, opts ...sqldb.Option) *sqldb.DB {
	if err := store.CheckPool(db, dialect.SQLite); err != nil {
		return store.Wrap[sqldb.DB](store.Mistaken(dialect.SQLite, err))
	}
	b := store.FromSQL(db, dialect.SQLite, classify)
	if b.Dial != nil {
		b.Dial = onlyFiles(b.Dial)
	}
	return store.Wrap[sqldb.DB](store.New(db, b, opts))
}

// onlyFiles refuses a connection to memory, which would be a database of its own.
func onlyFiles(dial store.Source) store.Source {
	return func(ctx context.Context) (*sql.Conn, func(), error) {
		conn, done, err := dial(ctx)
		if err != nil {
			return nil, nil, err
		}
		var file string
		err = conn.QueryRowContext(ctx, "PRAGMA database_list").Scan(new(int), new(string), &file)
		if err == nil && file != "" {
			return conn, done, nil
		}
		_ = conn.Close()
		done()
		return nil, nil, cmp.Or(err, errors.ErrUnsupported)
	}
}

func classify(err error) store.Failure {
	answer, ok := errors.AsType[*sqlite.Error](err)
	if !ok {
		return store.Broken
	}
	if answer.Code() == code.SQLITE_BUSY_SNAPSHOT {
		return store.Stale
	}
	switch answer.Code() & 0xff {
	case code.SQLITE_BUSY, code.SQLITE_LOCKED:
		return store.Conflict
	case code.SQLITE_READONLY:
		return store.ReadOnly
	case code.SQLITE_NOTADB, code.SQLITE_AUTH, code.SQLITE_PERM:
		return store.Denied
	case code.SQLITE_CANTOPEN, code.SQLITE_IOERR, code.SQLITE_INTERRUPT:
		return store.Broken
	}
	if strings.Contains(answer.Error(), "no such table") || strings.Contains(answer.Error(), "no such column") {
		return store.NoSchema // these have no code of their own
	}
	return store.Rejected
}
