package migrations_test

import (
	"context"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"

	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
)

func ExampleUp() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "sqllock")
	check(err)
	defer os.RemoveAll(dir)
	pool, err := sqlitedb.Open(filepath.Join(dir, "app.db"))
	check(err)
	defer pool.Close()
	db := sqlitedb.New(pool)

	// Every instance can do this at every start.
	check(migrations.Up(ctx, db))

	status, err := migrations.Check(ctx, db)
	check(err)
	fmt.Println("up to date:", status.Version == status.Latest)
	// Output: up to date: true
}

// Any tool can apply the files, in the order of their names.
func ExampleFiles() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "sqllock")
	check(err)
	defer os.RemoveAll(dir)
	pool, err := sqlitedb.Open(filepath.Join(dir, "app.db"))
	check(err)
	defer pool.Close()

	names, err := fs.Glob(migrations.Files, "sqlite/*.up.sql")
	check(err)
	for _, name := range names {
		text, err := migrations.Files.ReadFile(name)
		check(err)
		_, err = pool.ExecContext(ctx, string(text))
		check(err)
	}
	fmt.Println("first:", names[0])
	// Output: first: sqlite/0001_locks.up.sql
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
