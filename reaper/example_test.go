package reaper_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
)

// abandoned is the row of a holder that died long ago.
const abandoned = `INSERT INTO sqllock_locks (lock_key, owner, holder, acquire_time, expire_time)
	VALUES (CAST('report' AS BLOB), 'id', 'host', 0, 1)`

func ExampleOnce() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "sqllock")
	check(err)
	defer os.RemoveAll(dir)
	pool, err := sqlitedb.Open(filepath.Join(dir, "app.db"))
	check(err)
	defer pool.Close()
	db := sqlitedb.New(pool)
	check(migrations.Up(ctx, db))
	_, err = pool.ExecContext(ctx, abandoned)
	check(err)

	deleted, err := reaper.Once(ctx, db)
	check(err)
	fmt.Println(deleted)
	// Output: map[sqllock_locks:1]
}

func ExampleRun() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "sqllock")
	check(err)
	defer os.RemoveAll(dir)
	pool, err := sqlitedb.Open(filepath.Join(dir, "app.db"))
	check(err)
	defer pool.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	db := sqlitedb.New(pool, sqldb.WithoutReaper(), sqldb.WithReapHook(func(table string, rows int64) {
		fmt.Println("reaped", rows, "from", table)
		stop() // a real program runs on
	}))
	check(migrations.Up(ctx, db))
	_, err = pool.ExecContext(ctx, abandoned)
	check(err)

	check(reaper.Run(ctx, db, 5*time.Minute))
	// Output: reaped 1 from sqllock_locks
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
