package bench

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"

	"github.com/bsm/redislock"
	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/proxy"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/strategies/uniquekey"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/txlock"
)

const (
	wallets     = 4096
	readWallet  = "SELECT balance FROM wallets WHERE id = ?"
	writeWallet = "UPDATE wallets SET balance = ? WHERE id = ?"
)

// A bank runs the section, which is BEGIN, one read, one write and COMMIT.
type bank struct {
	db *sqldb.DB
	// unlocked is the whole section, and inside its middle in a transaction of ours.
	unlocked func(wallet int) error
	inside   func(ctx context.Context, tx *sql.Tx, wallet int) error
	// between is the section with a plain statement before its middle and, unless
	// that is empty, one after. Each is given the key.
	between func(before, after, key string, wallet int) error
}

// The least that a row lock, and a request that is claimed and then stored, can send.
const (
	upsertPostgres = "INSERT INTO plain_fences VALUES (?, 0) ON CONFLICT (name) DO UPDATE SET turns = plain_fences.turns + 1"
	upsertMySQL    = "INSERT INTO plain_fences VALUES (?, 0) ON DUPLICATE KEY UPDATE turns = turns + 1"
	claimRequest   = "INSERT INTO plain_requests VALUES (md5(?), '')"
	storeResult    = "UPDATE plain_requests SET result = 'done' WHERE name = md5(?)"
)

func upsertOn(kind servers.Kind) string {
	if kind.IsPostgres() {
		return upsertPostgres
	}
	return upsertMySQL
}

func createWallets(b *testing.B, tg target.Target) {
	c, rows := tg.Connect(b), make([]string, wallets)
	for i := range rows {
		rows[i] = fmt.Sprintf("(%d, 0)", i)
	}
	c.MustExec(b, "CREATE TABLE wallets (id INT PRIMARY KEY, balance BIGINT NOT NULL)")
	c.MustExec(b, "CREATE TABLE plain_fences (name VARCHAR(32) PRIMARY KEY, turns BIGINT NOT NULL)")
	c.MustExec(b, "CREATE TABLE plain_requests (name VARCHAR(32) PRIMARY KEY, result VARCHAR(32) NOT NULL)")
	c.MustExec(b, "INSERT INTO wallets VALUES "+strings.Join(rows, ", "))
}

// sqlBank prepares the section's statements, so that each is one round trip on MySQL too.
func sqlBank(b *testing.B, tg target.Target) bank {
	c := connect(b, tg)
	prepare := func(query string) *sql.Stmt {
		prepared, err := c.PrepareContext(ctx, c.SQL(query))
		require.NoError(b, err)
		b.Cleanup(func() { prepared.Close() })
		return prepared
	}
	read, write := prepare(readWallet), prepare(writeWallet)
	inside := func(ctx context.Context, tx *sql.Tx, wallet int) error {
		var balance int64
		if err := tx.StmtContext(ctx, read).QueryRowContext(ctx, wallet).Scan(&balance); err != nil {
			return err
		}
		_, err := tx.StmtContext(ctx, write).ExecContext(ctx, balance+1, wallet)
		return err
	}
	plain := map[string]*sql.Stmt{}
	if tg.Kind != target.SQLite {
		for _, query := range []string{upsertOn(tg.Kind), claimRequest, storeResult} {
			plain[query] = prepare(query)
		}
	}
	exec := func(tx *sql.Tx, query, key string) error {
		if query == "" {
			return nil
		}
		_, err := tx.StmtContext(ctx, plain[query]).ExecContext(ctx, key)
		return err
	}
	between := func(before, after, key string, wallet int) error {
		return inTransaction(c.DB, func(tx *sql.Tx) error {
			return cmp.Or(exec(tx, before, key), inside(ctx, tx, wallet), exec(tx, after, key))
		})
	}
	return bank{c.Handle, func(wallet int) error { return between("", "", "", wallet) }, inside, between}
}

func pgxBank(b *testing.B, tg target.Target) bank {
	pool := pgxPool(b, tg)
	inside := func(ctx context.Context, tx pgx.Tx, wallet int) error {
		var balance int64
		if err := tx.QueryRow(ctx, "SELECT balance FROM wallets WHERE id = $1", wallet).Scan(&balance); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, "UPDATE wallets SET balance = $1 WHERE id = $2", balance+1, wallet)
		return err
	}
	plain := map[string]string{}
	for _, query := range []string{upsertPostgres, claimRequest, storeResult} {
		plain[query] = strings.Replace(query, "?", "$1", 1)
	}
	exec := func(tx pgx.Tx, query, key string) (err error) {
		if query != "" {
			_, err = tx.Exec(ctx, plain[query], key)
		}
		return err
	}
	between := func(before, after, key string, wallet int) error {
		return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
			return cmp.Or(exec(tx, before, key), inside(ctx, tx, wallet), exec(tx, after, key))
		})
	}
	return bank{pgdb.FromPool(pool), func(wallet int) error { return between("", "", "", wallet) }, func(ctx context.Context, _ *sql.Tx, wallet int) error {
		tx, _ := pgdb.TxFrom(ctx)
		return inside(ctx, tx, wallet)
	}, between}
}

const (
	noLock            = "no lock"
	underTxlock       = "txlock.Do"
	underLease        = "uniquekey and fence.Do"
	underRequest      = "DoTx"
	underGuard        = "Guard.Do"
	underTxMiddleware = "TxMiddleware"
	underMiddleware   = "Middleware"
	underRedis        = "redislock"
	plainLock         = "one plain upsert"
	plainRequest      = "a plain INSERT and UPDATE"
)

// A way is one way to run the section.
type way = func(key string, wallet int) error

func (k bank) ways(b *testing.B, kind servers.Kind, redis string) map[string]way {
	locker, locks := target.Client{Driver: uniquekey.New(k.db)}.Locker(b), redislock.New(redisClient(b, redis))
	guard, err := idempotency.New(k.db)
	require.NoError(b, err)
	b.Cleanup(func() { require.NoError(b, guard.Close(ctx)) })
	user := func(*http.Request) string { return "ann" }
	serve := func(h http.Handler) way {
		return func(_ string, wallet int) error {
			w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, "/", strings.NewReader(newKey()))
			r.Header.Set("Idempotency-Key", rand.Text())
			r.SetPathValue("wallet", strconv.Itoa(wallet))
			if h.ServeHTTP(w, r); w.Code != http.StatusOK {
				return errors.New(w.Body.String())
			}
			return nil
		}
	}
	return map[string]way{
		underTxMiddleware: serve(guard.TxMiddleware(user)(k.handler())),
		underMiddleware:   serve(guard.Middleware(user)(k.handler())),
		noLock:            func(_ string, wallet int) error { return k.unlocked(wallet) },
		underTxlock: func(key string, wallet int) error {
			return txlock.Do(ctx, k.db, key, func(ctx context.Context, tx *sql.Tx) error { return k.inside(ctx, tx, wallet) })
		},
		underLease: func(key string, wallet int) error {
			return locker.Do(ctx, key, func(ctx context.Context) error {
				return fence.Do(ctx, k.db, func(ctx context.Context, tx *sql.Tx) error { return k.inside(ctx, tx, wallet) })
			})
		},
		underRequest: func(_ string, wallet int) error {
			_, err := guard.DoTx(ctx, idempotency.Request{Key: newKey()}, func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
				return []byte("done"), k.inside(ctx, tx, wallet)
			})
			return err
		},
		underGuard: func(_ string, wallet int) error {
			_, err := guard.Do(ctx, idempotency.Request{Key: newKey()}, func(context.Context) ([]byte, error) { return []byte("done"), k.unlocked(wallet) })
			return err
		},
		plainLock:    func(key string, wallet int) error { return k.between(upsertOn(kind), "", key, wallet) },
		plainRequest: func(_ string, wallet int) error { return k.between(claimRequest, storeResult, newKey(), wallet) },
		underRedis: func(key string, wallet int) error {
			l, err := locks.Obtain(ctx, key, ttl, nil)
			if err == nil {
				defer func() { _ = l.Release(ctx) }()
				err = k.unlocked(wallet)
			}
			return err
		},
	}
}

var sections = []string{noLock, underTxlock, plainLock, underLease, underRequest, underTxMiddleware, plainRequest, underGuard, underMiddleware, underRedis}

// race gives each caller wallets of its own, so nobody waits for a key.
func (k bank) race(b *testing.B, kind servers.Kind, callers int, redis string) results {
	ways, names := k.ways(b, kind, redis), sections
	r := takeTurns(b, names, func(i int) sample {
		return spin(b, callers, roundTime, func(caller, n int) error {
			wallet := (n*callers + caller) % wallets
			return ways[names[i]](fmt.Sprint("wallet:", wallet), wallet)
		})
	})
	r.shares(names)
	return r
}

func eachBank(b *testing.B, reach func(*testing.B, target.Target) target.Target, fn func(b *testing.B, k bank, kind servers.Kind, callers int)) {
	for _, c := range []struct {
		name string
		kind servers.Kind
		open func(*testing.B, target.Target) bank
	}{{"postgres", pg, sqlBank}, {"pgxpool", pg, pgxBank}, {"mysql", my, sqlBank}} {
		for _, callers := range []int{1, 64} {
			b.Run(fmt.Sprint(c.name, "/", callers), func(b *testing.B) {
				tg := on(b, "uniquekey", c.kind)
				createWallets(b, tg)
				fn(b, c.open(b, reach(b, tg)), c.kind, callers)
			})
		}
	}
}

func BenchmarkSection(b *testing.B) {
	redis := servers.StartRedis(b).Addr
	eachBank(b, func(_ *testing.B, tg target.Target) target.Target { return tg }, func(b *testing.B, k bank, kind servers.Kind, callers int) {
		k.race(b, kind, callers, redis)
	})
}

// BenchmarkSectionOneHopAway puts the database and Redis a round trip of 1 ms away.
func BenchmarkSectionOneHopAway(b *testing.B) {
	redis := proxy.Start(b, servers.StartRedis(b).Addr)
	redis.Delay(oneWay)
	client := redisClient(b, redis.Addr())
	ping := spin(b, 1, roundTime, func(int, int) error { return client.Ping(ctx).Err() })
	fmt.Printf("\nA PING over the link takes %v.\n", ping.p50)
	eachBank(b, func(b *testing.B, tg target.Target) target.Target {
		far, link := tg.Proxied(b)
		link.Delay(oneWay)
		return far
	}, func(b *testing.B, k bank, kind servers.Kind, callers int) { k.race(b, kind, callers, redis.Addr()) })
}

// BenchmarkSectionInTasks works off tasks that run the section, beside 64 callers that run it with no lock.
func BenchmarkSectionInTasks(b *testing.B) {
	tg := on(b, "uniquekey", pg)
	createWallets(b, tg)
	k, runs := pgxBank(b, tg), newCountdown()
	q := k.queue(b, runs)
	names := []string{noLock, "HandleTx"}
	takeTurns(b, names, func(i int) sample {
		if i == 0 {
			return spin(b, 64, roundTime, func(caller, n int) error { return k.unlocked((n*64 + caller) % wallets) })
		}
		request(b, q, 3000, newKey)
		return runs.time(b, 3000, q)
	}).shares(names)
}

// queue runs the section for each task.
func (k bank) queue(b *testing.B, runs *countdown) *tasks.Queue {
	q, err := tasks.New(k.db, target.Client{Driver: uniquekey.New(k.db)}.Locker(b))
	require.NoError(b, err)
	require.NoError(b, q.HandleTx("job", func(ctx context.Context, tx *sql.Tx, task tasks.Task) error {
		return errors.Join(k.inside(ctx, tx, int(serial.Add(1)%wallets)), runs.handle(ctx, task))
	}))
	return q
}
