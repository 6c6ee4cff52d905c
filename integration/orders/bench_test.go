package orders

import (
	"context"
	"crypto/rand"
	"database/sql"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/target"
)

// BenchmarkDoTx compares an order (take stock, write the order and its line) with
// and without the guard, and a transaction of one insert likewise.
func BenchmarkDoTx(b *testing.B) {
	statements := []string{
		"INSERT INTO orders VALUES (?, ?)",
		"INSERT INTO order_lines VALUES (?, ?)",
		"UPDATE stock SET n = n - 1, last_order = ? WHERE item = ?",
	}
	for _, pair := range target.Databases() {
		for _, work := range []struct {
			name       string
			statements []string
		}{{"order", statements}, {"one-insert", statements[:1]}} {
			b.Run(string(pair.Kind)+"/"+work.name, func(b *testing.B) {
				c := target.New(b, pair).ForQueries().Connect(b)
				c.SetMaxOpenConns(20)
				c.SetMaxIdleConns(20)
				c.MustExec(b, "CREATE TABLE orders (id VARCHAR(32) PRIMARY KEY, item INT)")
				c.MustExec(b, "CREATE TABLE order_lines (id VARCHAR(32) PRIMARY KEY, item INT)")
				c.MustExec(b, "CREATE TABLE stock (item INT PRIMARY KEY, n INT, last_order VARCHAR(32))")
				workers := 16
				if pair.Kind == target.SQLite {
					workers = 1
				}
				for item := range workers {
					c.MustExec(b, "INSERT INTO stock VALUES (?, 0, NULL)", item)
				}
				g, err := idempotency.New(c.Handle)
				require.NoError(b, err)
				defer g.Close(context.Background())

				ctx := context.Background()
				write := func(tx *sql.Tx, id string, item int) (err error) {
					for _, query := range work.statements {
						if err == nil {
							_, err = tx.ExecContext(ctx, c.SQL(query), id, item)
						}
					}
					return err
				}
				plain := func(id string, item int) error {
					tx, err := c.BeginTx(ctx, nil)
					if err != nil {
						return err
					}
					defer tx.Rollback()
					if err := write(tx, id, item); err != nil {
						return err
					}
					return tx.Commit()
				}
				guarded := func(id string, item int) error {
					_, err := g.DoTx(ctx, idempotency.Request{Scope: "user", Key: id, Payload: []byte(id)},
						func(_ context.Context, tx *sql.Tx) ([]byte, error) { return []byte(id), write(tx, id, item) })
					return err
				}

				var rates, ratios []float64
				for b.Loop() {
					for range 5 {
						base, rate := throughput(b, workers, plain), throughput(b, workers, guarded)
						rates, ratios = append(rates, rate), append(ratios, rate/base)
					}
				}
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(slices.Sorted(slices.Values(rates))[len(rates)/2], "guarded/s")
				b.ReportMetric(slices.Sorted(slices.Values(ratios))[len(ratios)/2], "of-unguarded")
			})
		}
	}
}

func throughput(b *testing.B, workers int, submit func(id string, item int) error) float64 {
	var done atomic.Int64
	var wg sync.WaitGroup
	start := time.Now()
	for item := range workers {
		wg.Go(func() {
			for time.Since(start) < 500*time.Millisecond && assert.NoError(b, submit(rand.Text(), item)) {
				done.Add(1)
			}
		})
	}
	wg.Wait()
	return float64(done.Load()) / time.Since(start).Seconds()
}
