package scheduler_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
	"github.com/sqllock/sqllock/strategies/uniquekey"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// open returns a scheduler on a new SQLite file.
func open() (cron *scheduler.Scheduler, pool *sql.DB, closeAll func()) {
	dir, err := os.MkdirTemp("", "sqllock")
	check(err)
	pool, err = sqlitedb.Open(filepath.Join(dir, "app.db"))
	check(err)
	db := sqlitedb.New(pool)
	check(migrations.Up(context.Background(), db))
	locker, err := lock.New(uniquekey.New(db))
	check(err)
	cron, err = scheduler.New(db, locker)
	check(err)
	return cron, pool, func() {
		locker.Close(context.Background())
		pool.Close()
		os.RemoveAll(dir)
	}
}

func Example() {
	cron, _, closeAll := open()
	defer closeAll()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	check(cron.Add("report", "@every 1s", func(ctx context.Context, run scheduler.Run) error {
		fmt.Println(run.Job, "attempt", run.Attempt)
		stop()
		return nil
	}, scheduler.WithTimeout(time.Minute)))
	check(cron.Run(ctx))

	records, err := cron.History(context.Background(), scheduler.Query{Job: "report"})
	check(err)
	fmt.Println(records[len(records)-1].Outcome)
	// Output:
	// report attempt 1
	// succeeded
}

func ExampleScheduler_AddTx() {
	cron, pool, closeAll := open()
	defer closeAll()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	_, err := pool.Exec("CREATE TABLE invoices (period TEXT)")
	check(err)

	check(cron.AddTx("billing", "CRON_TZ=Europe/Berlin 0 2 1 * *", func(ctx context.Context, tx *sql.Tx, run scheduler.Run) error {
		defer stop()
		_, err := tx.ExecContext(ctx, "INSERT INTO invoices VALUES (?)", run.Tick.Format("2006-01"))
		return err
	}))
	check(cron.RunNow(ctx, "billing"))
	check(cron.Run(ctx))

	var invoices int
	check(pool.QueryRow("SELECT count(*) FROM invoices").Scan(&invoices))
	fmt.Println(invoices)
	// Output: 1
}

func ExampleComplete() {
	cron, pool, closeAll := open()
	defer closeAll()
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	check(cron.Add("billing", "@monthly", func(ctx context.Context, _ scheduler.Run) error {
		defer stop()
		tx, err := pool.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		defer tx.Rollback()
		if err := scheduler.Complete(ctx, tx); err != nil {
			return err
		}
		fmt.Println("what this transaction writes lands exactly once")
		return tx.Commit()
	}, scheduler.Transactional()))
	check(cron.RunNow(ctx, "billing"))
	check(cron.Run(ctx))
	// Output: what this transaction writes lands exactly once
}

func ExampleScheduler_Wrap() {
	cron, _, closeAll := open()
	defer closeAll()

	job, err := cron.Wrap("report", "* * * * * *", func(context.Context, scheduler.Run) error {
		fmt.Println("ran")
		return nil
	})
	check(err)
	fmt.Println(job.Spec())

	// Three hosts' own schedulers fire for one tick.
	tick := job.Next(time.Now())
	for range 3 {
		check(job.RunTick(context.Background(), tick))
	}
	// Output:
	// CRON_TZ=UTC * * * * * *
	// ran
}

func ExampleParse() {
	s, err := scheduler.Parse("CRON_TZ=America/New_York 30 2 * * *")
	check(err)
	tick := time.Date(2026, time.March, 7, 0, 0, 0, 0, time.UTC)
	for range 3 {
		tick = s.Next(tick)
		fmt.Println(tick.Format("Jan 2 15:04 MST"))
	}
	// Output:
	// Mar 7 02:30 EST
	// Mar 8 03:00 EDT
	// Mar 9 02:30 EDT
}
