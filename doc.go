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
//
// # Locks inside a transaction
//
// With the context of a transaction that sqllock began, a lock guards that transaction and is kept until it
// ends.
//
//   - Taking a lock runs statements in the transaction, so close the rows of any query first.
//   - The transaction may take the same key again, also from several goroutines.
//   - A semaphore's permit need not be kept until the end, because it excludes nobody.
//   - Leases that you hold from before the transaction nest as mutexes do: always take them, and the keys
//     inside them, in one order.
//   - On SQLite a lease that is taken inside the transaction ends with it. Make the locker on the same pool as
//     the transaction.
//
// # When a transaction starts again
//
// A run is rolled back and made again in these cases. Each has its cause, as hooks and metrics name it.
//
//   - The run has waited a second for its first key, or a tenth of a second for a later one. A database or
//     pooler that does not answer gets a second. A run that has taken longer than that so far waits as long
//     again, up to one TTL: busy_key.
//   - The run finds a uniquekey lease on the key of a txlock, finds a lease busy on SQLite, or finds a key
//     busy that another call in this process has already started again for: busy_key.
//   - The run has met a deadlock: deadlock.
//   - The run has met a serialization failure or a stale snapshot: stale_snapshot.
//
// Only a context limits the wait for a key: the transaction's, or a deadline of your own on the lock call.
// Once that deadline has passed, the next run gets context.DeadlineExceeded from the call if the key is still
// busy. After 20 runs that lose for another reason, the call returns the last error. A run that loses on a key
// does not count, for up to 512 keys. Each later run is reported to sqldb.WithRerunHook, with its cause, and
// has a span.
//
// A call that only tries, or has WithWait or a lock_timeout of your own, gets ErrBusy and does not start the
// transaction again. On SQLite it gets that at once.
//
// # Calls that join a transaction
//
// These calls become a part of the innermost transaction around their context, if it is on the same pool:
// txlock.Do, fence.Do, Enqueue, Cancel, Schedule and Unschedule. So does a call for a lease, on any locker.
//
//   - txlock.Do and fence.Do run their function once, in a savepoint, so an error undoes only that function's
//     writes. Its keys stay locked. No other goroutine may write to the transaction meanwhile, and any
//     WithIsolation must match its level.
//   - Once the transaction has been interrupted or rolled back, each of these calls returns an error that
//     wraps sql.ErrTxDone, even under context.WithoutCancel. A lease from inside it that is still in use is
//     lost. Release one from Acquire before your function returns, or the next run waits a TTL for it.
//   - After a commit, background work that still has the context commits by itself.
//
// # Work that commits by itself
//
// Calls with a context from sqllock.Outside do not join. Nor do Guard.Do, DoTx, calls on another pool, or
// controls such as RunNow. Their effects stay, so a run that has made one of these calls no longer starts
// again in order to wait. A Guard.Do that only replays does not count.
//
//   - It waits for a key in place for one TTL, which for a txlock is 30 seconds, and the lock call then
//     returns ErrBusy. So does a transaction that is begun inside another. So take your keys before such a
//     call: two runs that take leases in opposite orders after it wait that TTL out.
//   - After a deadlock, a serialization failure or a stale snapshot, DoTx and TxMiddleware fail. The others
//     still run again.
//
// Use Outside for a goroutine that takes a lock in the background too, or its wait will start the transaction
// again. Do not use an unrelated context instead: a second run may already hold the key that such a call waits
// for.
//
// Calling sqllock.Outside is enough for that, so call it before any other effect that a request must not
// repeat, such as sending mail. Better still, Enqueue a task for it.
//
// A second transaction cannot lock or guard a key that the one around it holds. It gets ErrUnsupported. SQLite
// has one writer, so there all such work is refused; use DoIn in place of DoTx.
//
// # The pool
//
// sqllock's transactions take at most the pool's size less one, in order of arrival. So your function can also query
// the pool, and so can the holder of a key that it waits for. A transaction that is begun inside another, with
// its context or one from Outside, may take the last connection. If no transaction has ended for five seconds,
// one more is let in. Pools of one or two connections have no such limit.
//
// Jobs and tasks share three quarters of that number, or 10 connections if the pool has no limit, so a backlog
// keeps no request waiting. On a pool of 4 that is 2, and on a pool of 10 it is 6. One that has had no turn
// for a TTL is put off, so that another instance can run it.
//
// # Hooks
//
// A hook runs on another goroutine, and gets its events one at a time and in order. There is no order between
// two hooks, so a function that you give as several hooks, or to several calls, must be safe for concurrent
// use.
//
// A hook that blocks or panics harms only itself. A panic is logged, and the hook gets the next event. Once it
// is 65,536 events behind, later ones are dropped, with a warning at most once a minute. Hooks that are given
// to single calls also lose their events while 4,096 hooks are busy.
//
// A call on a lock or an idempotency guard waits up to 50 ms for its hooks before it returns, unless they have
// been slow. Do does not wait for them before it calls your function. Close, and the Run of a scheduler or a
// queue, wait up to two seconds before they return. Events are kept only in memory, so a hook is no place for
// work that must happen.
package sqllock
