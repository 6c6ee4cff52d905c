// Package transactions tests locks that hold inside a transaction: txlock,
// fence.Do, and leases taken with the context of a transaction that sqllock began.
package transactions

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/txlock"
)

const (
	key = "wallet"
	// readDebits counts the debits that were applied to the wallet.
	readDebits = "SELECT debits FROM wallet"
)

var (
	errWork = errors.New("the work failed")

	withSessions = []servers.Kind{servers.Postgres, servers.PgBouncer, servers.MySQL, servers.MariaDB}
	innoDB       = []servers.Kind{servers.MySQL, servers.MariaDB}
)

func TestMain(m *testing.M) {
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1")) // GORM never stops it
}

// A txFunc is the body of a transaction.
type txFunc = func(context.Context, *sql.Tx) error

// An app is a pool and a locker, as one process would have.
type app struct {
	target.Client
	kind   servers.Kind
	locker *lock.Locker
}

func newApp(t *testing.T, tg target.Target, opts ...sqldb.Option) app {
	c := tg.ForQueries().Connect(t, opts...)
	c.SetMaxIdleConns(16) // connecting again would take most of the tests' time
	return newAppOn(t, tg.Kind, c)
}

func newAppOn(t *testing.T, kind servers.Kind, c target.Client) app {
	return app{c, kind, c.Locker(t)}
}

// withTables creates the application's tables, and returns an app on them.
func withTables(t *testing.T, tg target.Target, opts ...sqldb.Option) app {
	a := newApp(t, tg, opts...)
	a.MustExec(t, "CREATE TABLE wallet (id INTEGER PRIMARY KEY, debits INTEGER NOT NULL)")
	a.MustExec(t, "INSERT INTO wallet VALUES (1, 0)")
	a.MustExec(t, "CREATE TABLE notes (body VARCHAR(64) NOT NULL)")
	return a
}

// debit reads the wallet and writes it back, so it needs a lock to be correct.
func debit(ctx context.Context, tx *sql.Tx) error {
	var n int
	if err := tx.QueryRowContext(ctx, readDebits).Scan(&n); err != nil {
		return err
	}
	_, err := tx.ExecContext(ctx, fmt.Sprintf("UPDATE wallet SET debits = %d WHERE id = 1", n+1))
	return err
}

// read fixes the snapshot of tx, if it has one.
func read(ctx context.Context, tx *sql.Tx) error {
	return tx.QueryRowContext(ctx, readDebits).Scan(new(int))
}

func (a app) requireDebits(t *testing.T, n int) {
	t.Helper()
	require.EqualValues(t, n, a.Int(t, readDebits), "debits applied")
}

// note writes a row that shows whether its transaction committed.
func note(ctx context.Context, tx *sql.Tx, body string) error {
	_, err := tx.ExecContext(ctx, "INSERT INTO notes VALUES ('"+body+"')")
	return err
}

// requireNotes checks the committed notes, and deletes them.
func (a app) requireNotes(t *testing.T, want ...string) {
	t.Helper()
	rows, err := a.QueryContext(t.Context(), "SELECT body FROM notes")
	require.NoError(t, err)
	defer rows.Close()
	var got []string
	for rows.Next() {
		var body string
		require.NoError(t, rows.Scan(&body))
		got = append(got, body)
	}
	require.NoError(t, rows.Err())
	require.ElementsMatch(t, want, got)
	a.MustExec(t, "DELETE FROM notes")
}

// acquire returns a lease that is released at cleanup, if not before.
func (a app) acquire(t *testing.T, key string, opts ...lock.Option) *lock.Lease {
	t.Helper()
	lease, err := a.locker.Acquire(await.Bounded(t), key, opts...)
	require.NoError(t, err)
	t.Cleanup(func() { _ = lease.Release(context.Background()) })
	return lease
}

// locked returns an open transaction that holds a txlock on key.
func (a app) locked(t *testing.T, key string, opts ...txlock.Option) *sql.Tx {
	t.Helper()
	tx := a.begin(t, sql.LevelDefault)
	require.NoError(t, txlock.Lock(await.Bounded(t), a.Handle, tx, key, opts...))
	return tx
}

// awaitBlocked returns when a statement waits for a key's row. SQLite cannot tell.
func (a app) awaitBlocked(t *testing.T) {
	t.Helper()
	query := "SELECT count(*) FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID() AND info REGEXP 'INTO sqllock_(fences|locks)'"
	if a.kind.IsPostgres() {
		query = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock' AND query ~ 'sqllock_(.*fence|locks)'"
	}
	await.Until(t, "a statement waits for a key's row", func() bool { return a.kind == target.SQLite || a.Int(t, query) > 0 })
}

// begin starts a transaction of the application's own.
func (a app) begin(t *testing.T, level sql.IsolationLevel) *sql.Tx {
	t.Helper()
	tx, err := a.BeginTx(await.Bounded(t), &sql.TxOptions{Isolation: level})
	require.NoError(t, err)
	t.Cleanup(func() { tx.Rollback() })
	return tx
}

func (a app) idempotency(t *testing.T) *idempotency.Guard {
	g, err := idempotency.New(a.Handle, idempotency.WithLogger(target.Logger(t)))
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, g.Close(context.Background())) })
	return g
}

// A meeting holds its first callers until all have come. Later ones pass at once.
type meeting struct {
	mu      sync.Mutex
	missing int
	full    chan struct{}
}

func newMeeting(n int) *meeting { return &meeting{missing: n, full: make(chan struct{})} }

func (m *meeting) join(ctx context.Context) {
	m.mu.Lock()
	if m.missing--; m.missing == 0 {
		close(m.full)
	}
	m.mu.Unlock()
	select {
	case <-m.full:
	case <-ctx.Done():
	}
}
