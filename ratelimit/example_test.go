package ratelimit_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/ratelimit"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	defer os.RemoveAll(dir)
	pool, err := sqlitedb.Open(filepath.Join(dir, "app.db"))
	check(err)
	defer pool.Close()
	db := sqlitedb.New(pool)
	check(migrations.Up(ctx, db))

	logins, err := ratelimit.New(db, "logins", 2, time.Hour)
	check(err)
	for range 3 {
		result, err := logins.Allow(ctx, "user 42")
		check(err)
		fmt.Println(result.Allowed, result.Remaining, result.RetryAfter.Round(10*time.Minute))
	}
	// Output:
	// true 1 0s
	// true 0 0s
	// false 0 30m0s
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
