// Package orders tests package idempotency on real servers.
package orders

import (
	"context"
	"crypto/rand"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
)

const (
	ttl      = 2 * time.Second
	patience = 40 * time.Second
)

var request = idempotency.Request{Scope: "user", Key: "key", Payload: []byte("one teapot")}

func TestMain(m *testing.M) {
	proc.Register("crowd", crowdProcess)
	proc.Register("stall", stallProcess)
	proc.Register("pay", payProcess)
	proc.Dispatch()
	goleak.VerifyTestMain(m, goleak.IgnoreTopFunction("gorm.io/gorm/internal/lru.NewLRU[...].func1")) // GORM never stops it
}

// A shop is a guard with a pool of its own, as one process would have.
type shop struct {
	*idempotency.Guard
	client target.Client
	t      *testing.T
}

func newShop(t *testing.T, tg target.Target, opts ...idempotency.Option) *shop {
	return newShopOn(t, tg.ForQueries().Connect(t), opts...)
}

func newShopOn(t *testing.T, c target.Client, opts ...idempotency.Option) *shop {
	c.MustExec(t, "CREATE TABLE IF NOT EXISTS orders (id VARCHAR(32))")
	g, err := idempotency.New(c.Handle, append([]idempotency.Option{idempotency.WithLogger(target.Logger(t))}, opts...)...)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, g.Close(context.Background())) })
	return &shop{g, c, t}
}

func placeOrder(db dburl.Database) func(context.Context, *sql.Tx) ([]byte, error) {
	return func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
		id := rand.Text()
		_, err := tx.ExecContext(ctx, db.SQL("INSERT INTO orders VALUES (?)"), id)
		return []byte(id), err
	}
}

func (s *shop) order(req idempotency.Request, opts ...idempotency.Option) (idempotency.Result, error) {
	return s.DoTx(s.t.Context(), req, placeOrder(s.client.Database), opts...)
}

func (s *shop) mustOrder(req idempotency.Request, opts ...idempotency.Option) idempotency.Result {
	s.t.Helper()
	result, err := s.order(req, opts...)
	require.NoError(s.t, err)
	return result
}

func (s *shop) requireOrders(n int) {
	s.t.Helper()
	require.EqualValues(s.t, n, s.client.Int(s.t, "SELECT count(*) FROM orders"))
}

// charge is an effect outside the database.
func (s *shop) charge(req idempotency.Request, value string, err error, opts ...idempotency.Option) (idempotency.Result, error) {
	return s.Do(s.t.Context(), req, func(context.Context) ([]byte, error) { return []byte(value), err }, opts...)
}

func withKey(key string) idempotency.Request {
	req := request
	req.Key = key
	return req
}

// A gate holds work in flight until it is opened.
type gate struct {
	t               *testing.T
	reached, opened chan struct{}
}

func newGate(t *testing.T) gate { return gate{t, make(chan struct{}, 100), make(chan struct{})} }

func (g gate) pass() {
	g.reached <- struct{}{}
	select {
	case <-g.opened:
	case <-g.t.Context().Done():
	}
}

type outcome struct {
	idempotency.Result
	err error
}

func start(fn func() (idempotency.Result, error)) <-chan outcome {
	c := make(chan outcome, 1)
	go func() {
		result, err := fn()
		c <- outcome{result, err}
	}()
	return c
}
