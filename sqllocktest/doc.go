// Package sqllocktest runs a test's jobs and tasks when the test says so, with neither Run
// nor a sleep.
//
// [New] gives a migrated SQLite database in the test's temporary directory. Its clock starts at
// midnight UTC on 1 January 2000, and stands still until [DB.Advance] or [DB.Jump] moves it.
// In a [testing/synctest] bubble, it also follows the bubble's.
//
// [On] takes a Postgres or MySQL database of your own, for code that needs that server. Its clock
// cannot be moved, so there Advance(0) runs what is due, and [DB.Fire] runs a job's next tick.
//
// # Idempotency's retention
//
//	db := sqllocktest.New(t)
//	once, err := idempotency.New(db.Handle, idempotency.WithRetention(time.Hour))
//	if err != nil {
//		t.Fatal(err)
//	}
//	calls := 0
//	for range 3 { // after 0, 30 and 60 minutes
//		_, err := once.Do(t.Context(), idempotency.Request{Key: "order-1"}, func(context.Context) ([]byte, error) {
//			calls++
//			return nil, nil
//		})
//		if err != nil {
//			t.Fatal(err)
//		}
//		db.Advance(30 * time.Minute)
//	}
//	if calls != 2 {
//		t.Errorf("the request ran %d times", calls)
//	}
//
// # With testing/synctest
//
// Call sqllocktest.New inside the bubble, and the database's clock follows the bubble's. Start Run in a
// goroutine, and time.Sleep then brings ticks, timeouts and renewals as it would in production. End Run before
// the test returns. A database from sqlitedb.Open keeps the real time, so no tick comes in a bubble.
//
// The scheduler polls every two seconds of the bubble's time, so use Advance or Jump for days. They move only
// the database's clock, which is ahead of the bubble's from then on.
//
// # Limits
//
//   - Only the database's clock moves. time.Now, WithTimeout and waits for a lock keep the process's time, so
//     a job should take its date from Run.Tick. In your own SQL, only unixepoch('subsec') reads the test's
//     clock.
//   - The clock moves forward, by whole milliseconds. Two runs from RunNow at the same instant share one
//     record.
//   - Advance waits for every running job, and for any open transaction. Do not call it from a job or inside a
//     transaction.
//   - Advance runs every tick. To get past a month of an every-minute job, use Jump.
//   - A job from Wrap is started by the other scheduler, and not by Advance.
//   - SQLite has one writer and its own SQL. Test Postgres or MySQL statements, and concurrent transactions,
//     on that server.
package sqllocktest
