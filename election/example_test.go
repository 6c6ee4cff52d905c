package election_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/sqllock/sqllock/election"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
	"github.com/sqllock/sqllock/strategies/uniquekey"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "sqllock")
	check(err)
	defer os.RemoveAll(dir)
	pool, err := sqlitedb.Open(filepath.Join(dir, "app.db"))
	check(err)
	defer pool.Close()
	db := sqlitedb.New(pool)
	check(migrations.Up(ctx, db))
	locker, err := lock.New(uniquekey.New(db))
	check(err)
	defer locker.Close(ctx)

	e, err := election.New(db, locker, "outbox-relay", election.As("app-1:8080"))
	check(err)
	check(e.Run(ctx, func(ctx context.Context) error {
		leader, err := e.Leader(ctx)
		fmt.Println(leader, "leads")
		return err // a real leader works until ctx ends
	}))
	fmt.Println(e.IsLeader(ctx))
	// Output:
	// app-1:8080 leads
	// sqllock: not the leader
}
