// Command billing is a whole service to copy from: a wallet, an order that is placed once and
// enqueues a receipt, a nightly job, a health check, metrics, the status page and a clean stop.
//
//	go run ./examples/billing
//	curl -X POST -H 'X-User: ada' -H 'Idempotency-Key: 1' 'localhost:8080/top-ups?cents=500'
//	curl -X POST -H 'X-User: ada' -H 'Idempotency-Key: 2' 'localhost:8080/orders?cents=120'
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/dashboard"
	"github.com/sqllock/sqllock/metrics"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
)

func main() {
	path := flag.String("db", "billing.db", "the SQLite file")
	address := flag.String("listen", "127.0.0.1:8080", "address to serve on")
	flag.Parse()
	if err := run(*path, *address); err != nil {
		log.Fatal(err)
	}
}

func run(path, address string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	pool, err := sqlitedb.Open(path) // or your own pool, with pgdb.New or mysqldb.New below
	if err != nil {
		return err
	}
	defer pool.Close()
	client, err := sqllock.Open(ctx, sqlitedb.New(pool), metrics.Prometheus(prometheus.DefaultRegisterer))
	if err != nil {
		return err
	}
	defer client.Close(context.Background())

	mux := http.NewServeMux()
	if err := (shop{client}).register(ctx, mux); err != nil {
		return err
	}
	mux.Handle("GET /metrics", promhttp.Handler())
	mux.Handle("/sqllock/", dashboard.For(client, func(*http.Request) dashboard.Access { return dashboard.Read })) // check your own session here
	mux.HandleFunc("GET /ready", func(w http.ResponseWriter, r *http.Request) {
		if err := client.Check(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	})

	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	fmt.Printf("serving on http://%s/\n", listener.Addr())
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second}
	served := make(chan error, 1)
	go func() {
		defer stop()
		served <- server.Serve(listener)
	}()

	// At SIGTERM, Run waits up to 30 s for jobs and tasks, while the server still answers.
	// Shutdown then waits up to 10 s for requests.
	err = client.Run(ctx)
	draining, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	err = errors.Join(err, server.Shutdown(draining))
	if failure := <-served; !errors.Is(failure, http.ErrServerClosed) {
		return errors.Join(failure, err)
	}
	return err
}
