package transactions

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/txlock"
)

// A runner calls fn in a transaction that sqllock begins, and returns when that has ended.
// It may call fn on another goroutine, so fn must return its failures.
type runner func(ctx context.Context, fn txFunc) error

// A host is one of the calls that begin a transaction. Each transaction locks a
// key of its own, so that they do not wait for each other.
type host struct {
	name string
	on   func(*testing.T, app) runner
}

var (
	txlockDo = host{"txlock.Do", func(_ *testing.T, a app) runner {
		return func(ctx context.Context, fn txFunc) error { return txlock.Do(ctx, a.Handle, rand.Text(), fn) }
	}}
	fenceDo = host{"fence.Do", func(_ *testing.T, a app) runner {
		return func(ctx context.Context, fn txFunc) error {
			return a.locker.Do(ctx, rand.Text(), func(ctx context.Context) error { return fence.Do(ctx, a.Handle, fn) })
		}
	}}
	doTx = host{"DoTx", func(t *testing.T, a app) runner {
		g := a.idempotency(t)
		return func(ctx context.Context, fn txFunc) error {
			_, err := g.DoTx(ctx, idempotency.Request{Key: rand.Text()}, func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
				return nil, fn(ctx, tx)
			})
			return err
		}
	}}
	txMiddleware = host{"TxMiddleware", func(t *testing.T, a app) runner {
		g := a.idempotency(t)
		return func(ctx context.Context, fn txFunc) error { return serve(ctx, g, fn) }
	}}
	addTx = host{"AddTx", func(t *testing.T, a app) runner {
		return func(ctx context.Context, fn txFunc) error { return runJob(ctx, t, a, fn) }
	}}

	hosts  = []host{txlockDo, fenceDo, doTx, txMiddleware, addTx}
	twoDos = []host{txlockDo, fenceDo}
)

// hostsFor keeps the tests quick: no host bears on a strategy, so one strategy tries them all.
func hostsFor(tg target.Target) []host {
	if tg.Strategy == "uniquekey" && tg.Kind != servers.PgBouncer && tg.Kind != servers.MariaDB {
		return hosts
	}
	return []host{doTx}
}

// eachHost runs fn for one host after another.
func eachHost(t *testing.T, a app, hosts []host, fn func(*testing.T, runner)) {
	for _, h := range hosts {
		t.Run(h.name, func(t *testing.T) { fn(t, h.on(t, a)) })
	}
}

// serve sends one request through TxMiddleware. It returns the handler's error,
// or else an error for any status but 200.
func serve(ctx context.Context, g *idempotency.Guard, fn txFunc) (err error) {
	handler := g.TxMiddleware(func(*http.Request) string { return "user" })(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tx, _ := idempotency.TxFrom(r.Context())
		if err = fn(r.Context(), tx); err != nil {
			w.WriteHeader(http.StatusInternalServerError)
		} else {
			w.WriteHeader(http.StatusOK)
		}
	}))
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, "/debits", nil)
	r.Header.Set("Idempotency-Key", rand.Text())
	if handler.ServeHTTP(w, r); w.Code != http.StatusOK {
		err = errors.Join(err, fmt.Errorf("status %d: %s", w.Code, w.Body))
	}
	return err
}

// runJob runs fn as a job of AddTx, until its first attempt ends. It returns the
// job's error, or else an error for any outcome but success.
func runJob(ctx context.Context, t *testing.T, a app, fn txFunc) (err error) {
	records := make(chan scheduler.Record, 100)
	s, err := scheduler.New(a.Handle, a.locker, scheduler.WithLogger(target.Logger(t)), scheduler.WithHook(func(r scheduler.Record) { records <- r }))
	require.NoError(t, err)
	name := rand.Text()
	results := make(chan error, 100)
	require.NoError(t, s.AddTx(name, "0 0 29 2 *", func(ctx context.Context, tx *sql.Tx, _ scheduler.Run) error {
		err := fn(ctx, tx)
		results <- err
		return err
	}))
	require.NoError(t, s.RunNow(ctx, name))
	ctx, stop := context.WithCancel(ctx)
	stopped := await.Go(func() error { return s.Run(ctx) })
	defer func() { stop(); _ = await.Value(t, stopped) }()
	r := await.Value(t, records)
	if r.Outcome == scheduler.Succeeded {
		return nil
	}
	for len(results) > 0 {
		err = <-results
	}
	return errors.Join(err, fmt.Errorf("%s: %s", r.Outcome, r.Error))
}
