package transactions

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	_ "github.com/lib/pq"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/strategies/uniquekey"
	"github.com/sqllock/sqllock/txlock"
)

const insertNote = "INSERT INTO notes VALUES ($1)"

// appOnHandle is an app that has no *sql.DB for the test to query.
func appOnHandle(t *testing.T, tg target.Target, db *sqldb.DB) app {
	return newAppOn(t, tg.Kind, target.Client{Database: dburl.Database{Handle: db}, Driver: uniquekey.New(db)})
}

// eachPgxHandle runs fn for an app from New and one from FromPool.
func eachPgxHandle(t *testing.T, kinds []servers.Kind, fn func(t *testing.T, a, observer app)) {
	target.Each(t, target.Databases(kinds...), func(t *testing.T, tg target.Target) {
		observer := withTables(t, tg)
		t.Run("New", func(t *testing.T) { fn(t, newApp(t, tg), observer) })
		t.Run("FromPool", func(t *testing.T) {
			pool, err := pgxpool.New(t.Context(), tg.ForQueries().Server.With("pool_max_conns", "4").URL())
			require.NoError(t, err)
			t.Cleanup(pool.Close)
			fn(t, appOnHandle(t, tg, pgdb.FromPool(pool)), observer)
		})
	})
}

var onlyPostgres = []servers.Kind{servers.Postgres}

// pgxWrites has each way to write a note through a pgx.Tx.
var pgxWrites = map[string]func(context.Context, pgx.Tx) error{
	"Exec": func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, insertNote, "Exec")
		return err
	},
	"Query": func(ctx context.Context, tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, insertNote+" RETURNING body", "Query") // pgx repeats the error in rows.
		_, err := pgx.CollectRows(rows, pgx.RowTo[string])
		return err
	},
	"QueryRow": func(ctx context.Context, tx pgx.Tx) error {
		return tx.QueryRow(ctx, insertNote+" RETURNING body", "QueryRow").Scan(new(string))
	},
	"SendBatch": func(ctx context.Context, tx pgx.Tx) error {
		var batch pgx.Batch
		batch.Queue(insertNote, "SendBatch")
		return tx.SendBatch(ctx, &batch).Close()
	},
	"CopyFrom": func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.CopyFrom(ctx, pgx.Identifier{"notes"}, []string{"body"}, pgx.CopyFromRows([][]any{{"CopyFrom"}}))
		return err
	},
	"Begin": func(ctx context.Context, tx pgx.Tx) error {
		err := pgx.BeginFunc(ctx, tx, func(nested pgx.Tx) error {
			_, err := nested.Exec(ctx, insertNote, "undone")
			return errors.Join(err, errWork)
		})
		if !errors.Is(err, errWork) {
			return err
		}
		return pgx.BeginFunc(ctx, tx, func(nested pgx.Tx) error {
			_, err := nested.Exec(ctx, insertNote, "Begin")
			return err
		})
	},
}

func TestTxFromSharesOurTransaction(t *testing.T) {
	eachPgxHandle(t, []servers.Kind{servers.Postgres, servers.PgBouncer}, func(t *testing.T, a, observer app) {
		eachHost(t, a, hosts, func(t *testing.T, run runner) {
			writeAll := func(ctx context.Context, tx *sql.Tx) error {
				native, ok := pgdb.TxFrom(ctx)
				if !ok {
					return errors.New("no pgx.Tx")
				}
				for name, write := range pgxWrites {
					assert.NoError(t, write(ctx, native), name)
				}
				assert.Error(t, native.Rollback(ctx))
				assert.Error(t, native.Commit(ctx))
				return a.locker.Do(ctx, key, func(ctx context.Context) error {
					_, ok := pgdb.TxFrom(ctx)
					assert.True(t, ok, "under a lease taken inside")
					return note(ctx, tx, "database/sql")
				})
			}
			require.NoError(t, run(await.Bounded(t), writeAll))
			observer.requireNotes(t, "Exec", "Query", "QueryRow", "SendBatch", "CopyFrom", "Begin", "database/sql")

			require.ErrorIs(t, run(await.Bounded(t), func(ctx context.Context, tx *sql.Tx) error { return errors.Join(writeAll(ctx, tx), errWork) }), errWork)
			observer.requireNotes(t)
		})
	})
}

func TestTxFromIsFalseWithoutPgx(t *testing.T) {
	_, ok := pgdb.TxFrom(t.Context())
	require.False(t, ok)
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL, target.SQLite), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		db := a.Handle
		if tg.Kind == servers.Postgres {
			pool, err := sql.Open("postgres", tg.URL())
			require.NoError(t, err)
			t.Cleanup(func() { pool.Close() })
			db = pgdb.New(pool)
		}
		require.NoError(t, txlock.Do(await.Bounded(t), db, key, func(ctx context.Context, tx *sql.Tx) error {
			_, ok := pgdb.TxFrom(ctx)
			require.False(t, ok)
			return errors.Join(txlock.TryLock(ctx, db, tx, "second"), debit(ctx, tx))
		}))
		a.requireDebits(t, 1)
	})
}

func TestFailedPgxStatementFailsTheCommit(t *testing.T) {
	eachPgxHandle(t, onlyPostgres, func(t *testing.T, a, observer app) {
		require.Error(t, txlock.Do(await.Bounded(t), a.Handle, key, func(ctx context.Context, tx *sql.Tx) error {
			require.NoError(t, note(ctx, tx, "aborted"))
			native, _ := pgdb.TxFrom(ctx)
			_, err := native.Exec(ctx, "SELECT 1 / 0")
			require.Error(t, err)
			return nil
		}))
		observer.requireNotes(t)
	})
}

// By then the connection is back in the pool, where a write would commit by itself.
func TestNoPgxWriteLandsAfterTheEnd(t *testing.T) {
	eachPgxHandle(t, onlyPostgres, func(t *testing.T, a, observer app) {
		for _, result := range []error{nil, errWork} {
			var native, nested pgx.Tx
			require.ErrorIs(t, txlock.Do(await.Bounded(t), a.Handle, key, func(ctx context.Context, _ *sql.Tx) (err error) {
				native, _ = pgdb.TxFrom(ctx)
				nested, err = native.Begin(ctx)
				require.NoError(t, err)
				return result
			}), result)
			for name, write := range pgxWrites {
				require.Error(t, write(await.Bounded(t), native), name)
				require.Error(t, write(await.Bounded(t), nested), name)
			}
			require.Error(t, nested.Commit(await.Bounded(t)))
			observer.requireNotes(t)
		}
	})
}

// database/sql rolls back from a goroutine of its own when a context ends.
func TestNoPgxWriteLandsAfterACancellation(t *testing.T) {
	eachPgxHandle(t, onlyPostgres, func(t *testing.T, a, observer app) {
		for name, write := range pgxWrites {
			for range 3 {
				outside := await.Bounded(t)
				ctx, cancel := context.WithCancel(outside)
				started := make(chan struct{})
				done := await.Go(func() error {
					return txlock.Do(ctx, a.Handle, key, func(ctx context.Context, _ *sql.Tx) error {
						native, _ := pgdb.TxFrom(ctx)
						close(started)
						// It ignores the cancellation, and carries on for a while after it.
						for late := 0; late < 10; {
							if _ = write(outside, native); ctx.Err() != nil {
								late++
							}
						}
						return nil
					})
				})
				await.Value(t, started)
				cancel()
				require.ErrorIs(t, await.Value(t, done), context.Canceled, name)
				observer.requireNotes(t)
			}
		}
		require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, key, debit), "the pool has lost nothing")
	})
}

func TestTxlockInANativePgxTransaction(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.PgBouncer), func(t *testing.T, tg target.Target) {
		a, ctx := withTables(t, tg), await.Bounded(t)
		pool, err := pgxpool.New(ctx, tg.Server.With("pool_max_conns", "1").URL())
		require.NoError(t, err)
		t.Cleanup(pool.Close)
		db := pgdb.FromPool(pool)
		a.locked(t, "held")
		require.NoError(t, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			require.ErrorIs(t, txlock.TryLock(ctx, db, pgdb.Tx(tx), "held"), lock.ErrBusy)
			require.NoError(t, txlock.Lock(ctx, db, pgdb.Tx(tx), key))
			require.ErrorIs(t, txlock.TryLock(ctx, a.Handle, a.begin(t, sql.LevelDefault), key), lock.ErrBusy)
			return nil
		}))
	})
}
