package transactions

import (
	"context"
	"database/sql"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"
	"github.com/uptrace/bun/driver/pgdriver"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/txlock"
)

// audited is a user's wrapper, whose first field is not the transaction that it stands for.
type audited struct{ audit, main *sql.Tx }

func (a audited) Commit() error { return a.main.Commit() }

func (a audited) ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error) {
	return a.main.ExecContext(ctx, query, args...)
}

func (a audited) QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error) {
	return a.main.QueryContext(ctx, query, args...)
}

func beginOn(t *testing.T, pool *sql.DB) *sql.Tx {
	tx, err := pool.BeginTx(t.Context(), nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = tx.Rollback() })
	return tx
}

// tryElsewhere tries the key from another pool.
func tryElsewhere(t *testing.T, tg target.Target) error {
	c := tg.Connect(t, sqldb.WithoutReaper())
	tx := beginOn(t, c.DB)
	defer tx.Rollback()
	return txlock.TryLock(await.Bounded(t), c.Handle, tx, key)
}

func TestStatementsGoThroughTheWrapper(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.PgBouncer, servers.MySQL), func(t *testing.T, tg target.Target) {
		c := tg.Connect(t, sqldb.WithoutReaper())
		t.Run("beside the caller's", func(t *testing.T) {
			tx := audited{beginOn(t, c.DB), beginOn(t, c.DB)}
			require.NoError(t, txlock.TryLock(await.Bounded(t), c.Handle, tx, key))
			require.NoError(t, tx.audit.Rollback())
			require.ErrorIs(t, tryElsewhere(t, tg), lock.ErrBusy)
		})
		t.Run("beside ours", func(t *testing.T) {
			main := beginOn(t, c.DB)
			require.NoError(t, txlock.Do(await.Bounded(t), c.Handle, "other", func(ctx context.Context, ours *sql.Tx) error {
				return txlock.Lock(ctx, c.Handle, audited{ours, main}, key)
			}))
			require.ErrorIs(t, tryElsewhere(t, tg), lock.ErrBusy)
		})
	})
}

func TestOnlyAPlainWrapperIsTakenForItsTransaction(t *testing.T) {
	tx, other := new(sql.Tx), new(sql.Tx)
	type embedding struct{ sqldb.Tx }
	type both struct {
		*sql.Tx
		main *sql.Tx
	}
	for _, plain := range []sqldb.Tx{
		tx, &sqlx.Tx{Tx: tx}, bun.Tx{Tx: tx}, &gorm.PreparedStmtTX{Tx: tx, PreparedStmtDB: &gorm.PreparedStmtDB{}}, embedding{&sqlx.Tx{Tx: tx}},
	} {
		require.Same(t, tx, store.Unwrapped(plain), "%T", plain)
	}
	for _, unclear := range []sqldb.Tx{nil, audited{tx, other}, both{tx, other}, embedding{}, (*sqlx.Tx)(nil)} {
		require.Nil(t, store.Unwrapped(unclear), "%T", unclear)
	}
}

func TestGORMThatPrepares(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.PgBouncer), func(t *testing.T, tg target.Target) {
		wrap := func(tx gorm.Tx) sqldb.Tx { return tx }
		if tg.Kind == servers.Postgres {
			wrap = func(tx gorm.Tx) sqldb.Tx { return struct{ gorm.Tx }{tx} }
		}
		for range 2 { // a second client would prepare the same name in the pooler's session
			c := tg.Connect(t, sqldb.WithoutReaper())
			orm, err := gorm.Open(postgres.New(postgres.Config{Conn: c.DB}), &gorm.Config{PrepareStmt: true})
			require.NoError(t, err)
			require.NoError(t, orm.Transaction(func(g *gorm.DB) error {
				return txlock.Lock(await.Bounded(t), c.Handle, wrap(g.Statement.ConnPool.(gorm.Tx)), key)
			}))
		}
	})
}

func TestBun(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.PgBouncer), func(t *testing.T, tg target.Target) {
		c := tg.Connect(t)
		require.NoError(t, c.Locker(t).TryDo(await.Bounded(t), key, func(context.Context) error { return nil }))
		lockIn := func(pool *sql.DB, db *sqldb.DB, wrap func(bun.Tx) sqldb.Tx) error {
			return bun.NewDB(pool, pgdialect.New()).RunInTx(await.Bounded(t), nil, func(ctx context.Context, tx bun.Tx) error {
				err := txlock.Lock(ctx, db, wrap(tx), key)
				if err == nil {
					require.ErrorIs(t, tryElsewhere(t, tg), lock.ErrBusy)
				}
				return err
			})
		}
		bare := func(tx bun.Tx) sqldb.Tx { return tx }
		requireRefused := func(t *testing.T, err error, remedy string) {
			require.ErrorIs(t, err, lock.ErrUnsupported)
			require.ErrorContains(t, err, remedy)
		}

		t.Run("on pgx", func(t *testing.T) {
			require.NoError(t, lockIn(c.DB, c.Handle, bare))
			require.NoError(t, lockIn(c.DB, c.Handle, func(tx bun.Tx) sqldb.Tx { return &tx }))
		})
		t.Run("in a wrapper", func(t *testing.T) {
			wrap := func(tx bun.Tx) sqldb.Tx { return struct{ bun.Tx }{tx} }
			requireRefused(t, lockIn(c.DB, c.Handle, wrap), "pass the *sql.Tx")
			requireRefused(t, lockIn(c.DB, tg.Connect(t, sqldb.WithoutReaper()).Handle, wrap), "pass the *sql.Tx")
		})
		t.Run("on pgdriver", func(t *testing.T) {
			pool := sql.OpenDB(pgdriver.NewConnector(pgdriver.WithDSN(tg.URL())))
			defer pool.Close()
			const remedy = `sql.Open("pgx"`
			requireRefused(t, txlock.Do(await.Bounded(t), pgdb.New(pool), key, func(context.Context, *sql.Tx) error { return nil }), remedy)
			requireRefused(t, lockIn(pool, c.Handle, bare), remedy)
		})
	})
}
