// Package sqllock has locks, cron jobs, tasks and idempotent requests on the SQL database
// that you already have: Postgres, MySQL, MariaDB or SQLite.
//
// Wrap your pool with package pgdb, mysqldb or sqlitedb, and give that to [Open]. Register
// jobs and task handlers, call [Client.Run] on every replica, and [Client.Close] at the end.
//
//	To                                        Use
//	lock a key for one transaction            Client.LockTx
//	lock a key for any other work             Client.Lock, and Client.Tx for its writes
//	run each tick of a cron job once          Client.Cron
//	run a task after a commit                 Client.Tasks
//	make a retried request take effect once   Client.Requests
//	migrate data once, at start-up            Client.RunOnce
//
// # Transactions
//
// The function of a transaction that sqllock begins may be called more than once. After a
// deadlock, a serialization failure or a long wait for a key, the transaction is rolled back
// and starts again. So the function should only write to it. [TxFrom] finds it anywhere inside.
//
// Locks, tasks and schedules that are asked for with its context join it: the locks are kept
// until it ends, and the rest count only if it commits. [Outside] is for work that must not join.
//
// # Metrics and the status page
//
// Pass metrics.Prometheus to Open, and mount dashboard.For. Each is a package of its own,
// which a program links only if it imports it.
package sqllock
