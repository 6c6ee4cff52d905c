package main

import (
	"context"
	"database/sql"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/ratelimit"
)

// A shop is one instance of the service.
type shop struct {
	*sqllock.Client
	db            database
	buyers        *ratelimit.Limiter
	opens, closes int64 // Unix seconds
	// soldOut spares the stock rows the crowd. Stock never comes back, so it is never stale.
	soldOut atomic.Bool
}

func newShop(ctx context.Context, db database, settings settings) (s *shop, err error) {
	s = &shop{db: db}
	// Under READ COMMITTED, InnoDB does not lock the empty segments that a buyer passes over.
	s.Client, err = sqllock.Open(ctx, db.handle, sqllock.WithTTL(5*time.Second), sqllock.WithNamespace("flashsale"),
		sqllock.WithRequestOptions(idempotency.WithIsolation(sql.LevelReadCommitted)))
	if err != nil {
		return nil, err
	}
	if s.buyers, err = ratelimit.New(db.handle, "buyers", 20, 10*time.Second, ratelimit.WithNamespace("flashsale")); err != nil {
		return nil, err
	}
	if err = s.Lock(ctx, "set-up", func(ctx context.Context) error { return db.setUp(ctx, settings) }); err != nil {
		return nil, err
	}
	if err = db.QueryRowContext(ctx, "SELECT opens, closes FROM flashsale_sale").Scan(&s.opens, &s.closes); err != nil {
		return nil, err
	}
	return s, s.Tasks.HandleTx(confirmation.Kind, s.confirmOrders)
}

func (s *shop) serve(ctx context.Context, listener net.Listener) error {
	mux := http.NewServeMux()
	mux.Handle("POST /orders", s.limit(s.Requests.TxMiddleware(scope)(http.HandlerFunc(s.placeOrder))))
	mux.HandleFunc("GET /orders/mine", s.showOrder)
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second}

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	served := make(chan error)
	go func() {
		err := server.Serve(listener)
		stop(err)
		served <- err
	}()
	err := errors.Join(s.Run(ctx), server.Shutdown(context.Background()))
	if failure := <-served; !errors.Is(failure, http.ErrServerClosed) {
		return failure
	}
	return err
}

func (s *shop) close() { s.Close(context.Background()) }
