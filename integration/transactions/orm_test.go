package transactions

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/txlock"
)

// Note is a row of the table notes.
type Note struct{ Body string }

// requireSharesTransaction checks that write, which adds the note "orm", commits
// and rolls back with txlock.Do.
func requireSharesTransaction(t *testing.T, a app, write txFunc) {
	t.Helper()
	a.SetMaxOpenConns(1) // A statement outside the transaction would never run.
	require.NoError(t, txlock.Do(await.Bounded(t), a.Handle, key, write))
	a.requireNotes(t, "orm")
	require.ErrorIs(t, txlock.Do(await.Bounded(t), a.Handle, key, func(ctx context.Context, tx *sql.Tx) error {
		require.NoError(t, write(ctx, tx))
		return errWork
	}), errWork)
	a.requireNotes(t)
}

func TestGORM(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		for _, prepare := range []bool{false, true} {
			orm, err := gorm.Open(postgres.New(postgres.Config{Conn: a.DB}), &gorm.Config{PrepareStmt: prepare})
			require.NoError(t, err)
			requireSharesTransaction(t, a, func(ctx context.Context, tx *sql.Tx) error {
				g := orm.WithContext(ctx)
				g.Statement.ConnPool = tx

				require.ErrorIs(t, g.Transaction(func(g *gorm.DB) error {
					return errors.Join(g.Create(&Note{"undone"}).Error, errWork)
				}), errWork)
				require.NoError(t, g.Create(&Note{"draft"}).Error)
				require.NoError(t, g.Model(&Note{}).Where("body = ?", "draft").Update("body", "orm").Error)
				var notes []Note
				require.NoError(t, g.Find(&notes).Error)
				require.Equal(t, []Note{{"orm"}}, notes)
				return nil
			})

			// The shared *gorm.DB is as it was, and its own transactions take a txlock.
			require.NoError(t, orm.Transaction(func(g *gorm.DB) error {
				require.NoError(t, txlock.Lock(await.Bounded(t), a.Handle, g.Statement.ConnPool.(gorm.Tx), key))
				return g.Create(&Note{"own"}).Error
			}))
			a.requireNotes(t, "own")
		}
	})
}

func TestSqlx(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		a := withTables(t, tg)
		dbx := sqlx.NewDb(a.DB, tg.Server.Driver())
		requireSharesTransaction(t, a, func(ctx context.Context, tx *sql.Tx) error {
			x := &sqlx.Tx{Tx: tx, Mapper: dbx.Mapper}

			// It does not know its driver, so dbx binds named parameters.
			query, args, err := dbx.BindNamed("INSERT INTO notes VALUES (:body)", Note{"orm"})
			require.NoError(t, err)
			x.MustExecContext(ctx, query, args...)
			var notes []Note
			require.NoError(t, x.SelectContext(ctx, &notes, dbx.Rebind("SELECT body FROM notes WHERE body = ?"), "orm"))
			require.Equal(t, []Note{{"orm"}}, notes)
			return nil
		})

		x := dbx.MustBeginTx(await.Bounded(t), nil)
		defer x.Rollback()
		require.NoError(t, txlock.Lock(await.Bounded(t), a.Handle, x, key))
	})
}
