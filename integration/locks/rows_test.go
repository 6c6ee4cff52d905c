package locks

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
)

// MySQL lets a session set its clock, here to decades before the application's.
func TestOnlyTheDatabaseClockDecidesExpiry(t *testing.T) {
	target.Each(t, target.Databases(servers.MySQL, servers.MariaDB), func(t *testing.T, tg target.Target) {
		at := func(after time.Duration, zone string) *lock.Locker {
			now := time.Date(2001, time.April, 1, 2, 30, 0, 0, time.UTC).Add(after)
			tg := tg
			tg.Server = tg.Server.With("timestamp", strconv.FormatInt(now.Unix(), 10)).With("time_zone", zone)
			return tg.Connect(t, sqldb.WithoutReaper()).Locker(t, lock.WithTTL(time.Hour))
		}
		stale := target.Acquire(t, at(0, "'-08:00'"), "k")
		rival := at(time.Hour-time.Second, "'+12:45'")
		requireBusy(t, rival, "k")
		target.Acquire(t, at(time.Hour, "'-11:00'"), "k")
		requireOnly(t, stale.Release(t.Context()), lock.ErrLost)
		requireBusy(t, rival, "k")
	})
}

type errorCounter struct{ atomic.Int64 }

func (*errorCounter) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

func (c *errorCounter) TraceQueryEnd(_ context.Context, _ *pgx.Conn, data pgx.TraceQueryEndData) {
	if data.Err != nil {
		c.Add(1)
	}
}

func TestContentionRaisesNoSQLError(t *testing.T) {
	target.Each(t, target.Pairs(servers.Postgres), func(t *testing.T, tg target.Target) {
		var failed errorCounter
		config, err := pgx.ParseConfig(tg.URL())
		require.NoError(t, err)
		config.Tracer = &failed
		db := stdlib.OpenDB(*config)
		t.Cleanup(func() { db.Close() })
		l := clientOn(t, tg, dburl.Database{Handle: pgdb.New(db, sqldb.WithoutReaper())}).Locker(t)

		target.Acquire(t, tg.Connect(t).Locker(t), "k")
		requireBusy(t, l, "k")
		requireBusyFor(t, 300*time.Millisecond, l, "k")
		require.Zero(t, failed.Load())
	})
}

// afterInsert calls a function when a statement that takes a lease has ended.
type afterInsert func()

func (afterInsert) TraceQueryStart(ctx context.Context, _ *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return ctx
}

func (fn afterInsert) TraceQueryEnd(_ context.Context, _ *pgx.Conn, data pgx.TraceQueryEndData) {
	if data.CommandTag.Insert() {
		fn()
	}
}

func TestAMarkerThatIsReapedDuringATryDoesNotMakeTheKeyBusy(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		other := tg.Connect(t, sqldb.WithoutReaper())
		require.NoError(t, other.Locker(t).Do(t.Context(), "k", target.Nothing, lock.Shared()))

		config, err := pgx.ParseConfig(tg.URL())
		require.NoError(t, err)
		var reaped map[string]int64
		config.Tracer = afterInsert(sync.OnceFunc(func() { reaped, _ = reaper.Once(t.Context(), other.Handle) }))
		db := stdlib.OpenDB(*config)
		t.Cleanup(func() { db.Close() })
		writer := clientOn(t, tg, dburl.Database{Handle: pgdb.New(db, sqldb.WithoutReaper())}).Locker(t)

		require.NoError(t, writer.TryDo(t.Context(), "k", target.Nothing))
		require.EqualValues(t, 1, reaped["sqllock_locks"])
	})
}

// On InnoDB each losing try locks the holder's row, and for as long as the
// winners in its statement take to commit.
func TestRivalsDoNotStarveARenewal(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL, servers.MariaDB, target.SQLite), func(t *testing.T, tg target.Target) {
		lease := target.Acquire(t, tg.Connect(t).Locker(t), "k", lock.WithTTL(shortTTL))
		c := tg.Connect(t)
		rivals := []*lock.Locker{c.Locker(t), c.Locker(t), c.Locker(t), c.Locker(t)}
		until := time.Now().Add(shortTTL)
		require.NoError(t, await.All(3*len(rivals), func(i int) error {
			for time.Now().Before(until) {
				key, want := "k", lock.ErrBusy
				if i >= len(rivals) {
					key, want = fmt.Sprint("z", i), nil
				}
				if err := rivals[i%len(rivals)].TryDo(t.Context(), key, target.Nothing); !errors.Is(err, want) {
					return errors.Join(fmt.Errorf("unexpected answer for %s", key), err)
				}
			}
			return nil
		})())

		require.NoError(t, lease.Release(t.Context()))
	})
}

func TestRowLockedByAStranger(t *testing.T) {
	target.Each(t, target.Databases(direct...), func(t *testing.T, tg target.Target) {
		stranger, c := tg.Connect(t), tg.Connect(t, sqldb.WithoutReaper())
		c.SetMaxOpenConns(2)
		l := c.Locker(t)
		stranger.MustExec(t, "INSERT INTO sqllock_locks VALUES ('k', 'gone', 'gone', 0, 0)")
		tx, err := stranger.BeginTx(t.Context(), nil)
		require.NoError(t, err)
		defer tx.Rollback()
		_, err = tx.ExecContext(t.Context(), "UPDATE sqllock_locks SET holder = 'stranger' WHERE lock_key = 'k'")
		require.NoError(t, err)

		try := await.Go(func() error { return l.TryDo(t.Context(), "k", target.Nothing) })
		require.NoError(t, l.TryDo(t.Context(), "neighbour", target.Nothing))
		requireOnly(t, await.Value(t, try), lock.ErrBusy)
		require.NoError(t, tx.Rollback())

		// The key is now taken outside the batches, and still needs a connection for renewal.
		await.Until(t, "the pool is idle", func() bool { return c.Stats().InUse == 0 })
		lease := target.Acquire(t, l, "k", lock.WithTTL(shortTTL))
		defer saturate(t, c.DB)()
		requireBusyFor(t, shortTTL, stranger.Locker(t), "k")
		require.NoError(t, lease.Release(t.Context()))
	})
}

// Without a write-ahead log a reader makes COMMIT fail, after the row seemed won.
func TestSQLiteCommitThatFailsGrantsNothing(t *testing.T) {
	target.Each(t, target.Databases(target.SQLite), func(t *testing.T, tg target.Target) {
		db, err := sql.Open("sqlite", strings.TrimPrefix(tg.URL(), "sqlite:")+"?_pragma=busy_timeout(30000)")
		require.NoError(t, err)
		t.Cleanup(func() { db.Close() })
		_, err = db.ExecContext(t.Context(), "PRAGMA journal_mode = DELETE")
		require.NoError(t, err)
		c := clientOn(t, tg, dburl.Database{Handle: sqlitedb.New(db, sqldb.WithoutReaper())})
		rivals := []*lock.Locker{c.Locker(t), c.Locker(t), c.Locker(t)}

		for round := range 8 {
			reader, err := db.BeginTx(t.Context(), nil)
			require.NoError(t, err)
			require.NoError(t, reader.QueryRowContext(t.Context(), "SELECT count(*) FROM sqllock_locks").Scan(new(int)))
			time.AfterFunc(50*time.Millisecond, func() { reader.Rollback() }) // a slow read

			var winners atomic.Int32
			require.NoError(t, await.All(len(rivals), func(i int) error {
				_, err := rivals[i].TryAcquire(t.Context(), fmt.Sprint(round))
				if err == nil {
					winners.Add(1)
				} else if !errors.Is(err, lock.ErrBusy) {
					return err
				}
				return nil
			})())

			require.EqualValues(t, 1, winners.Load())
		}
	})
}
