package sqllock_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
	"github.com/sqllock/sqllock/tasks"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background()) // a service uses signal.NotifyContext
	defer stop()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	pool, err := sqlitedb.Open(filepath.Join(dir, "shop.db"))
	check(err)
	defer pool.Close()

	client, err := sqllock.Open(ctx, sqlitedb.New(pool))
	check(err)
	defer client.Close(context.Background())

	check(client.RunOnce(ctx, "create the wallet", func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "CREATE TABLE wallet AS SELECT 500 AS cents")
		return err
	}))

	const receipt = tasks.Kind[int]("receipt")
	check(receipt.Handle(client.Tasks, func(_ context.Context, task tasks.Task, cents int) error {
		fmt.Println(task.Key, "cost", cents)
		stop()
		return nil
	}))

	check(client.LockTx(ctx, "wallet", func(ctx context.Context, tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, "UPDATE wallet SET cents = cents - 120"); err != nil {
			return err
		}
		return receipt.Enqueue(ctx, client.Tasks, "order 17", 120) // it commits with the debit
	}))

	check(client.Run(ctx))
	// Output: order 17 cost 120
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
