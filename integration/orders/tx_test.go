package orders

import (
	"bytes"
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jmoiron/sqlx"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
)

func TestReplayMismatchAndScopes(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		heard := make(chan idempotency.Outcome, 2)
		a, b := newShop(t, tg), newShop(t, tg, idempotency.WithHook(func(o idempotency.Outcome) { heard <- o }))
		a.client.SetMaxOpenConns(1)
		first := a.mustOrder(request)
		require.False(t, first.Replayed)
		require.Equal(t, idempotency.Result{Value: first.Value, Replayed: true}, b.mustOrder(request))

		_, err := b.order(idempotency.Request{Scope: request.Scope, Key: request.Key, Payload: []byte("two teapots")})
		require.ErrorIs(t, err, idempotency.ErrMismatch)
		require.Equal(t, idempotency.Replayed, await.Value(t, heard))
		require.Equal(t, idempotency.Mismatch, await.Value(t, heard))
		for _, other := range [][2]string{{"other", "key"}, {"use", "rkey"}, {"user", "KEY"}, {"user", "key "}, {"", "\x00\xff"}} {
			require.False(t, a.mustOrder(idempotency.Request{Scope: other[0], Key: other[1]}).Replayed)
		}
		for _, key := range []string{"", strings.Repeat("k", 1025)} {
			_, err = a.order(withKey(key))
			require.ErrorIs(t, err, lock.ErrInvalidKey)
		}
		a.requireOrders(6)
	})
}

func TestOnlyThePayloadsHashIsStored(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		s := newShop(t, tg)
		s.mustOrder(request)
		columns := make([][]byte, 6)
		require.NoError(t, s.client.QueryRow("SELECT * FROM sqllock_requests").
			Scan(&columns[0], &columns[1], &columns[2], &columns[3], &columns[4], &columns[5]))
		hash := sha256.Sum256(request.Payload)
		require.Equal(t, hash[:], columns[1])
		require.NotContains(t, string(bytes.Join(columns, nil)), string(request.Payload))
	})
}

func TestResultsOfEverySize(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		s := newShop(t, tg)
		for _, size := range []int{0, 3, idempotency.MaxResult + 1, idempotency.MaxResult} {
			value := bytes.Repeat([]byte("\x00\xff'\\"), size/4+1)[:size]
			for _, replayed := range []bool{false, true} {
				got, err := s.DoTx(t.Context(), withKey(fmt.Sprint(size)), func(context.Context, *sql.Tx) ([]byte, error) { return value, nil })
				if size > idempotency.MaxResult {
					require.ErrorContains(t, err, "over the limit")
					continue
				}
				require.NoError(t, err)
				require.Equal(t, replayed, got.Replayed)
				require.True(t, bytes.Equal(value, got.Value))
			}
		}
	})
}

func TestErrorOrPanicLeavesNothing(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		s := newShop(t, tg)
		failure := errors.New("no stock")
		fail := func(how func() error) error {
			_, err := s.DoTx(t.Context(), request, func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
				_, err := placeOrder(s.client.Database)(ctx, tx)
				require.NoError(t, err)
				return nil, how()
			})
			return err
		}
		require.Equal(t, failure, fail(func() error { return failure }))
		require.PanicsWithValue(t, "boom", func() { _ = fail(func() error { panic("boom") }) })
		require.Zero(t, s.client.Int(t, "SELECT count(*) FROM sqllock_requests"))
		require.False(t, s.mustOrder(request).Replayed)
		s.requireOrders(1)
	})
}

func TestDuplicateInFlight(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		a, b, g := newShop(t, tg), newShop(t, tg), newGate(t)
		first := start(func() (idempotency.Result, error) {
			return a.DoTx(t.Context(), request, func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
				g.pass()
				return placeOrder(a.client.Database)(ctx, tx)
			})
		})
		await.Value(t, g.reached)
		for _, s := range []*shop{a, b} {
			if s == b && tg.Kind == target.SQLite {
				break // another process waits for the write lock
			}
			_, err := s.order(request)
			require.ErrorIs(t, err, idempotency.ErrInProgress)
			_, err = s.charge(request, "", nil, idempotency.WithWait(100*time.Millisecond))
			require.ErrorIs(t, err, idempotency.ErrInProgress)
			if tg.Kind != target.SQLite {
				s.mustOrder(withKey("another"))
			}
		}
		waiter := start(func() (idempotency.Result, error) { return b.order(request, idempotency.WithWait(patience)) })
		close(g.opened)
		require.Equal(t, outcome{Result: idempotency.Result{Value: await.Value(t, first).Value, Replayed: true}}, await.Value(t, waiter))
	})
}

func TestKeysExpireAndAreReaped(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		s := newShop(t, tg)
		s.mustOrder(withKey("kept"))
		require.InDelta(t, time.Now().Add(7*24*time.Hour).UnixMicro(), s.client.Int(t, "SELECT expire_time FROM sqllock_requests"), 60e6)
		brief := idempotency.WithRetention(50 * time.Millisecond)
		s.mustOrder(request, brief)
		require.Eventually(t, func() bool { // with or without the reaper
			result, err := s.order(idempotency.Request{Scope: request.Scope, Key: request.Key}, brief)
			return err == nil && !result.Replayed
		}, patience, 10*time.Millisecond)
		require.Eventually(t, func() bool {
			_, err := reaper.Once(t.Context(), s.client.Handle)
			return err == nil && s.client.Int(t, "SELECT count(*) FROM sqllock_requests") == 1
		}, patience, 10*time.Millisecond)
		require.True(t, s.mustOrder(withKey("kept")).Replayed)
	})
}

func TestAwkwardSettings(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL, servers.MariaDB), func(t *testing.T, tg target.Target) {
		if !tg.Kind.IsPostgres() {
			tg.Server = tg.Server.With("clientFoundRows", "true").With("autocommit", "0").With("sql_mode", "''").With("time_zone", "'+12:45'")
		}
		var results []<-chan outcome
		opts := []idempotency.Option{idempotency.WithWait(patience), idempotency.WithIsolation(sql.LevelRepeatableRead)}
		shops := []*shop{newShop(t, tg, opts...), newShop(t, tg, opts...), newShop(t, tg, opts...)}
		for i := range 30 {
			results = append(results, start(func() (idempotency.Result, error) { return shops[i%3].order(withKey(fmt.Sprint(i / 3))) }))
		}
		for _, r := range results {
			require.NoError(t, await.Value(t, r).err)
		}
		shops[0].requireOrders(10)
	})
}

// ownTransaction runs fn in a transaction, and commits unless it fails.
type ownTransaction func(fn func(tx sqldb.Tx) error) error

func checkOwnTransaction(t *testing.T, s *shop, key string, transact ownTransaction) {
	before := int(s.client.Int(t, "SELECT count(*) FROM orders"))
	undo := errors.New("changed my mind")
	submit := func(after error) (result idempotency.Result, err error) {
		err = transact(func(tx sqldb.Tx) (err error) {
			result, err = s.DoIn(t.Context(), tx, withKey(key), func(ctx context.Context) ([]byte, error) {
				_, err := tx.ExecContext(ctx, s.client.SQL("INSERT INTO orders VALUES (?)"), key)
				return []byte(key), err
			})
			return errors.Join(err, after)
		})
		return result, err
	}
	_, err := submit(undo)
	require.ErrorIs(t, err, undo)
	for _, replayed := range []bool{false, true} {
		result, err := submit(nil)
		require.NoError(t, err)
		require.Equal(t, idempotency.Result{Value: []byte(key), Replayed: replayed}, result)
	}
	s.requireOrders(before + 1)
}

func TestOwnTransactions(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		s := newShop(t, tg)
		s.client.SetMaxOpenConns(1) // the caller's transaction has the only connection
		checkOwnTransaction(t, s, "sqlx", func(fn func(sqldb.Tx) error) error {
			tx := sqlx.NewDb(s.client.DB, "").MustBegin()
			defer tx.Rollback()
			if err := fn(tx); err != nil {
				return err
			}
			return tx.Commit()
		})
		if !tg.Kind.IsPostgres() {
			return
		}
		pool, err := pgxpool.New(t.Context(), tg.ForQueries().URL())
		require.NoError(t, err)
		defer pool.Close()
		checkOwnTransaction(t, s, "pgx", func(fn func(sqldb.Tx) error) error {
			return pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error { return fn(pgdb.Tx(tx)) })
		})
		orm, err := gorm.Open(postgres.New(postgres.Config{Conn: s.client.DB}))
		require.NoError(t, err)
		checkOwnTransaction(t, s, "gorm", func(fn func(sqldb.Tx) error) error {
			return orm.Transaction(func(tx *gorm.DB) error { return fn(tx.Statement.ConnPool.(*sql.Tx)) })
		})
	})
}

func (s *shop) orderIn(ctx context.Context, tx *sql.Tx) (idempotency.Result, error) {
	return s.DoIn(ctx, tx, request, func(ctx context.Context) ([]byte, error) { return placeOrder(s.client.Database)(ctx, tx) })
}

func TestGORMWithPreparedStatements(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres), func(t *testing.T, tg target.Target) {
		s := newShopOn(t, tg.Connect(t, sqldb.WithoutReaper())) // so that sqllock has seen no connection
		orm, err := gorm.Open(postgres.New(postgres.Config{Conn: s.client.DB}), &gorm.Config{PrepareStmt: true})
		require.NoError(t, err)
		defer orm.ConnPool.(*gorm.PreparedStmtDB).Close()
		checkOwnTransaction(t, s, "gorm", func(fn func(sqldb.Tx) error) error {
			return orm.Transaction(func(tx *gorm.DB) error { return fn(tx.Statement.ConnPool.(*gorm.PreparedStmtTX)) })
		})
	})
}

func TestOwnTransactionDoesNotWaitForADuplicateThatWaitsForIt(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		s := newShop(t, tg)
		s.client.SetMaxOpenConns(1)
		ctx, cancel := context.WithTimeout(t.Context(), patience)
		defer cancel()
		tx, err := s.client.BeginTx(ctx, nil)
		require.NoError(t, err)
		defer tx.Rollback()
		waits := s.client.Stats().WaitCount
		duplicate := start(func() (idempotency.Result, error) { return s.order(request, idempotency.WithWait(patience)) })
		require.Eventually(t, func() bool { return s.client.Stats().WaitCount > waits }, patience, time.Millisecond)

		first, err := s.orderIn(ctx, tx)
		require.NoError(t, err)
		require.NoError(t, tx.Commit())
		require.Equal(t, outcome{Result: idempotency.Result{Value: first.Value, Replayed: true}}, await.Value(t, duplicate))
	})
}

func TestOwnTransactionLearnsThatDoHasDied(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		s := newShop(t, tg)
		require.Panics(t, func() { _, _ = s.Do(t.Context(), request, func(context.Context) ([]byte, error) { panic("boom") }) })
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			tx, err := s.client.BeginTx(t.Context(), nil)
			require.NoError(c, err)
			defer tx.Rollback()
			_, err = s.orderIn(t.Context(), tx)
			require.ErrorIs(c, err, idempotency.ErrUnknownOutcome)
		}, patience, 20*time.Millisecond)
	})
}
