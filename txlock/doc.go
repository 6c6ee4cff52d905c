// Package txlock holds a lock for exactly as long as a transaction.
//
// Use it when the work is one transaction. The lock is a row that the
// transaction writes on its own connection, so there is no locker, TTL or
// renewal, and the commit or rollback releases it. It works on every supported
// database, through transaction poolers, and on a pool of one.
//
// Keys are 1 to 1,024 bytes, compared exactly. The errors are those of package lock.
//
// # Calls
//
// Every call takes WithNamespace(s), which names the same namespaces as lock.WithNamespace. Do also takes
// WithIsolation(level). After TryLock returns ErrBusy, your
// transaction is still usable. After any other error, roll it back.
//
// Do rolls back if the function returns an error or panics. It may run the function again, so the function
// should have no effect outside the transaction. Callers of Do for the same key queue inside the process, and
// only the first takes a connection. Inside a transaction that sqllock began, that transaction decides how a
// call waits.
//
// # What a txlock excludes
//
// A txlock is the uniquekey lock for one transaction. It excludes other txlocks and that strategy's leases on
// the same key and namespace, in any process. That includes readers. Of a semaphore's permits, one is the key
// itself and counts as a lease, but a caller may get any of them, so do not share a key with a semaphore of
// more than one. Neither kind starves the other, except on SQLite, which has no queue for its writers. With
// the other strategies, a txlock excludes only a lease's guarded transactions. A client's LockTx excludes its
// Lock on those too, by taking the lease first.
//
// When the key is leased:
//
//   - Do: rolls back, takes its turn in the queue of leases without a transaction, and starts again.
//   - Lock and LockAll, in your own transaction: wait. The holder may need what you have, so they return
//     ErrBusy once the pool has been full for a second, and at once on SQLite. Once the transaction has
//     another key, they return it when one holder has kept them for 30 seconds. Call them before any write,
//     since no database can see the deadlock if the holder waits for your row.
//   - TryLock: returns ErrBusy at once.
//   - A call with the context of that lease, if it is exclusive: goes ahead, and relies on the lease to keep
//     other leases out. If the lease is released or lost before the transaction ends, the next one can overlap
//     it.
//   - A call with the context of a reader or a permit on that key: returns ErrUnsupported, as two that tried
//     would wait for each other.
//   - A call with the context of a lease on another key: returns ErrBusy, naming both keys, once one
//     holder has kept it waiting for the TTL of the lease that it holds.
//
// Inside Do, a lease on the same key is granted at once, and ends with the transaction. sqllock cannot see a
// transaction of your own, so there such a lease would wait for you. Likewise, a txlock in a command under
// "sqllock run" waits for that command's own lease, so give it another key.
//
// A txlock has no TTL. A process that dies loses the lock when its session closes. A process that freezes, or
// whose host vanishes, keeps the lock until the server ends the session, as with any row lock. The guard never
// ends such a session. On Postgres, set idle_in_transaction_session_timeout to bound the wait.
//
// Two calls to LockAll never deadlock by taking their keys in different orders. If you roll back to a
// savepoint from before a call, you give its lock up, on every database.
//
// # On each database
//
//   - Postgres: Your lock_timeout ends the wait, with ErrBusy.
//   - MySQL and MariaDB: If the first transaction to lock a new key rolls back, InnoDB can report a deadlock
//     to those that wait for the key. Do then runs again, and a caller of Lock must run its transaction again.
//   - Postgres: Each key takes a subtransaction. While a transaction has more than 64, snapshots are slower
//     for the whole server.
//   - MySQL and MariaDB: In your own transaction, a call first reserves the key for a quarter of a second, on
//     one of sqllock's own connections. If a lease gets in because the call took longer, it returns
//     fence.ErrStaleSnapshot.
//   - MySQL and MariaDB: After TryLock has found the key busy in a guarded transaction, other
//     txlocks on it wait until your transaction ends.
//   - MySQL and MariaDB: A lease's try for a key that a txlock holds takes a second. The first in a minute
//     also delays that locker's other keys.
//   - MySQL and MariaDB with innodb_rollback_on_timeout: TryLock is refused, because a failed try would roll
//     your transaction back. For the same reason, a TryDo inside a transaction that sqllock began waits if a
//     txlock holds its key.
//   - SQLite: There is one writer, so a transaction that holds any key excludes all the others.
//
// # Seeing who holds one
//
// On Postgres, MySQL and MariaDB, "sqllock ls" and the status page list a txlock once it has kept someone
// waiting for 200 ms, with its session, its client's address and its age. On Postgres that is the age of its
// transaction, and only a transaction's first 16 keys can be found. "sqllock release --force" ends the
// session. A txlock also has the metrics of a lease.
package txlock
