package sqllocktest

import (
	"context"
	"database/sql"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
	"github.com/sqllock/sqllock/strategies/uniquekey"
)

// DB is one test's database. It drives every client, scheduler and task queue that is made on it.
type DB struct {
	// Handle is for sqllock.Open, scheduler.New and the like. From New, its reaper is off.
	Handle *sqldb.DB
	// Pool is for the test's own tables. From On, it is nil.
	Pool *sql.DB
	// Locker uses the uniquekey strategy, with the default options.
	Locker *lock.Locker

	t      testing.TB
	clock  *clock // nil on a database of the test's own
	moving sync.Mutex

	mu       sync.Mutex
	steppers []*store.Stepper
}

// New returns a new database, which is deleted when the test ends, or fails the test.
func New(t testing.TB) *DB {
	t.Helper()
	db := &DB{t: t, clock: newClock()}
	var err error
	db.Pool, err = open(filepath.Join(t.TempDir(), "sqllock.db"), db.clock)
	db.must("New", err)
	t.Cleanup(func() { _ = db.Pool.Close() })

	db.Handle = sqlitedb.New(db.Pool, sqldb.WithoutReaper())
	store.Of(db.Handle).TestPool(db.enlist)
	db.must("New", db.prepare())
	return db
}

// On migrates a database of your own, and drives what is made on the handle from then on.
// It deletes nothing. Tests that share a database each need their own handle and namespace.
func On(t testing.TB, handle *sqldb.DB) *DB {
	t.Helper()
	db := &DB{t: t, Handle: handle}
	done, ok := store.Of(handle).TestHandle(db.enlist)
	if !ok {
		t.Fatal("sqllocktest: On: another test is using this handle; make one for each test, on the same pool if you like")
	}
	t.Cleanup(done)
	db.must("On", db.prepare())
	return db
}

func (db *DB) prepare() (err error) {
	if err := migrations.Up(db.t.Context(), db.Handle); err != nil {
		return err
	}
	db.Locker, err = lock.New(uniquekey.New(db.Handle))
	if err == nil {
		db.closeAtEnd(db.Locker.Close)
	}
	return err
}

// Client opens a client, which is closed when the test ends, or fails the test. Each call
// gives another, as another replica would have.
func (db *DB) Client(opts ...sqllock.Option) *sqllock.Client {
	db.t.Helper()
	client, err := sqllock.Open(db.t.Context(), db.Handle, opts...)
	db.must("Client", err)
	db.closeAtEnd(client.Close)
	return client
}

func (db *DB) closeAtEnd(closePart func(context.Context) error) {
	db.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		_ = closePart(ctx)
	})
}

// Now returns the database's time, in UTC.
func (db *DB) Now() (now time.Time) {
	db.t.Helper()
	if db.clock != nil {
		return db.clock.now()
	}
	ctx := db.t.Context()
	db.must("Now", store.Of(db.Handle).Run(ctx, func(c *store.Conn) (err error) {
		now, err = store.Now(ctx, c)
		return err
	}))
	return now
}

func (db *DB) must(call string, err error) {
	db.t.Helper()
	if err != nil {
		db.t.Fatalf("sqllocktest: %s: %v", call, err)
	}
}
