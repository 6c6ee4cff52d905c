package idempotency_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"

	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// open returns a guard on a new SQLite file with a table of orders.
func open() (guard *idempotency.Guard, pool *sql.DB, closeAll func()) {
	dir, err := os.MkdirTemp("", "sqllock")
	check(err)
	pool, err = sqlitedb.Open(filepath.Join(dir, "shop.db"))
	check(err)
	_, err = pool.Exec("CREATE TABLE orders (id INTEGER PRIMARY KEY)")
	check(err)
	db := sqlitedb.New(pool)
	check(migrations.Up(context.Background(), db))
	guard, err = idempotency.New(db)
	check(err)
	return guard, pool, func() {
		guard.Close(context.Background())
		pool.Close()
		os.RemoveAll(dir)
	}
}

func placeOrder(ctx context.Context, tx *sql.Tx) (id []byte, err error) {
	err = tx.QueryRowContext(ctx, "INSERT INTO orders DEFAULT VALUES RETURNING id").Scan(&id)
	return id, err
}

func ExampleGuard_DoTx() {
	guard, _, closeAll := open()
	defer closeAll()

	req := idempotency.Request{Scope: "user 7", Key: "8e03978e", Payload: []byte("one teapot")}
	for range 2 {
		result, err := guard.DoTx(context.Background(), req, placeOrder)
		check(err)
		fmt.Printf("order %s, replayed: %v\n", result.Value, result.Replayed)
	}
	// Output:
	// order 1, replayed: false
	// order 1, replayed: true
}

func ExampleGuard_DoIn() {
	guard, pool, closeAll := open()
	defer closeAll()

	tx, err := pool.Begin()
	check(err)
	defer tx.Rollback()
	req := idempotency.Request{Scope: "user 7", Key: "8e03978e"}
	result, err := guard.DoIn(context.Background(), tx, req, func(ctx context.Context) ([]byte, error) {
		return placeOrder(ctx, tx)
	})
	check(err)
	check(tx.Commit())
	fmt.Printf("order %s\n", result.Value)
	// Output: order 1
}

func ExampleGuard_Do() {
	guard, _, closeAll := open()
	defer closeAll()
	ctx := context.Background()
	req := idempotency.Request{Scope: "user 7", Key: "8e03978e"}
	charge := func(context.Context) ([]byte, error) { return nil, errors.New("the gateway timed out") }

	_, err := guard.Do(ctx, req, charge)
	fmt.Println(err)
	_, err = guard.Do(ctx, req, charge)
	fmt.Println(errors.Is(err, idempotency.ErrUnknownOutcome))

	// The gateway's own records show that it did charge.
	check(guard.Settle(ctx, req.Scope, req.Key, []byte("charge 991")))
	result, err := guard.Do(ctx, req, charge)
	check(err)
	fmt.Printf("%s\n", result.Value)
	// Output:
	// the gateway timed out
	// true
	// charge 991
}

func ExampleGuard_TxMiddleware() {
	guard, _, closeAll := open()
	defer closeAll()

	user := func(*http.Request) string { return "user 7" } // from your authentication
	handler := guard.TxMiddleware(user)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		tx, _ := idempotency.TxFrom(r.Context())
		id, err := placeOrder(r.Context(), tx)
		if err != nil {
			http.Error(w, "try again", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintf(w, "order %s", id)
	}))

	for range 2 {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/orders", strings.NewReader("one teapot"))
		r.Header.Set("Idempotency-Key", "8e03978e")
		handler.ServeHTTP(w, r)
		fmt.Println(w.Body, w.Header().Values("Idempotent-Replayed"))
	}
	// Output:
	// order 1 []
	// order 1 [true]
}
