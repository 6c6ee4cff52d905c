// Package lock holds critical sections across processes.
//
// A [Locker] takes locks through a driver: one of the SQL strategies, or
// lock/memory in unit tests. It renews a lock for as long as the work runs, and
// cancels the work's context with [ErrLost] before anyone else can have it.
//
// No lock can stop a frozen process from waking up and carrying on. Write through
// fence.Do to be safe even then. If the work is one transaction, package txlock
// is simpler than a lease.
//
// docs/design.md in the repository shows the way of a call, the states of a hold,
// and why each mechanism exists.
//
// # Contexts
//
// The context given to Acquire limits only the wait. Cancelling the context given to Do also asks the function
// to stop, and the lease is kept until the function has returned. Release works even if its context has ended,
// and calling it a second time does nothing.
//
// # Errors
//
//   - lock.ErrBusy: Another caller holds the key. An outage never returns this error, except inside a
//     transaction that is then run again.
//   - lock.ErrLost: The lease ended before the work did. Do returns this even if the function returned nil.
//     Some of the work may have committed.
//   - lock.ErrUnavailable: The database refused the connection or did not answer, or your pool stayed full.
//     Wrong credentials and an unknown database are not reported this way. Without an answer, TryDo gives up
//     after about 10 s, and a waiting call within 3 s of the end of its wait.
//   - lock.ErrUnsupported: The request cannot be served safely here. The message says why, and what to use
//     instead.
//   - lock.ErrFull: The strategy cannot hold another lock: forupdate has no connection left, or advisory has
//     reached its limit. The call first waits for that to change. TryDo gives up after a second, a nested call
//     or a transaction with several locks after one TTL, and other calls when WithWait ends.
//   - lock.ErrInvalidKey: The key is empty or too long, or the call has no keys or more than 512.
//   - lock.ErrClosed: The locker has been closed.
//   - sqldb.ErrNoSchema: The tables are missing or out of date.
//   - The context's error: The caller's context ended.
//
// # Other ways to lose a lease
//
//   - With forupdate and advisory, a release that the server does not confirm counts as a loss. The session
//     that held the lock may have ended earlier.
//   - Behind a pooler such as PgBouncer, renewals wait with your own queries for the pooler's server
//     connections. If those stay busy for two thirds of a TTL, the lease is lost, and the error gives that
//     cause.
//   - A call that gives up during an outage may have been granted the key without hearing so. The key can then
//     stay taken for one TTL.
//
// # Nested calls
//
// A lease admits one nested call for its key at a time, so goroutines that share its context still take turns.
// The key is freed when the last nested call has ended.
//
// # Waiting
//
// Goroutines that wait for the same key queue inside the process, and only the first of them asks the
// database. Normally it sleeps in the server, and the release wakes it. A uniquekey lock is only a row, which
// nobody can sleep on. So its holder also takes a signal, an advisory lock whose only job is to wake waiters.
//
// In these cases the waiter polls instead:
//
//   - on SQLite;
//   - with uniquekey through a transaction pooler;
//   - when the pool has no connection to spare;
//   - on MySQL and MariaDB, during the last second of a WithWait, because those servers wait in whole seconds;
//   - with uniquekey, while a dead holder's row runs out;
//   - with uniquekey, behind a holder that has no signal for the key. That happens if the holder did not have
//     to wait, and holds more than four keys.
//
// Polls are jittered, and at most 100 ms apart. When thousands of callers wait, that grows to 500 ms.
//
// With uniquekey, a contended key is handed over directly from one caller to the next in the same locker. Each
// gets a lease of its own, with its own id and token. After 10 ms and one more lease, the key goes to a
// process that is waiting in the server.
//
// In three set-ups the server can never wake a waiter: SQLite, uniquekey through a pooler, and a pool of three
// connections or fewer. There, a caller that has waited for 100 ms writes a ticket, a row that records its
// place in line. A locker that has had the key for 100 ms goes behind those tickets, so that no waiter
// starves.
//
// # Closing
//
// Close ends every wait with ErrClosed. It cancels the functions that are running in Do, and waits for them to
// return. It takes leases from Acquire away at once, so their Release and their hooks report ErrLost. It
// leaves no goroutine running, and no connection open unless another locker or an idempotency guard uses the
// pool. It never closes your pool.
//
// To shut down, stop your HTTP server and wait for the Run of each scheduler, queue and election. Then close
// the idempotency guard, the locker and the pool, in that order.
//
// # Unit tests
//
// lock.New(memory.New()) gives a locker that needs no database. To keep locks in a store of your own,
// implement the interfaces in lock/driver, and test your driver with drivertest.Run.
//
// # Kinds of lock
//
// Each kind is an option or a call on the same locker, and keeps the same guarantees. The kinds can be
// combined, except Shared with WithPermits. Those two belong on a call, and lock.New refuses them as defaults.
//
// Exclusive, read-write, semaphore, multi-key and fair locks work with all three strategies, on every database
// that the strategy supports. So do elections, with one exception. An election refuses forupdate on Postgres,
// because a leader's open transaction would stop vacuum.
//
// # Readers
//
// Readers hold the key together, and a writer holds it alone. Once a writer has waited for 100 ms, new readers
// go after it. If the writer is queued behind another writer of the same locker, the 100 ms count from when
// that one releases.
//
// A reader cannot upgrade to a writer, because two that tried would wait for each other. It gets
// ErrUnsupported.
//
// Readers can use the guard, and their guarded transactions run at the same time. There are two exceptions: on
// SQLite they all take turns, and on MySQL the transactions of one lease take turns.
//
// With forupdate, and with advisory on Postgres, a waiting writer is woken when the last reader leaves.
// Elsewhere it polls. With advisory on MySQL, a reader's TryDo takes a quarter of a second to report a writer,
// as one that only tries looks the same at first.
//
// # Semaphores
//
// With WithPermits(n), at most n callers hold the key at once, and n can be up to 1,000. If callers disagree
// on n, as in a rolling deploy, the number of holders never exceeds the largest n.
//
// Each permit is stored as one of n keys. A waiter polls for the permits that other processes hold. On the SQL
// strategies, one query checks all n.
//
// A permit excludes nobody, so the guard refuses it. An ordinary lease taken while you hold a permit can be
// guarded. An ordinary lease on the semaphore's own key counts as n = 1, so it does not keep permit holders
// out.
//
// # Several keys
//
// DoAll and AcquireAll take all the keys or none. They accept up to 512 keys, in any order, and ignore
// duplicates. They take the keys in sorted order, and hold the earlier ones while they wait for the later
// ones, so two such calls never deadlock. Nested calls on different keys still can, as with any mutex.
//
// The keys make up one lease with one token. The lease is lost if any of its keys is, and the guard covers
// them all.
//
// # Fair order
//
// Each fair caller writes a ticket, a row that records its place in line. Callers get the key in the order in
// which the database wrote their tickets. A caller that gives up leaves the line at once, and a dead one
// leaves within its TTL. A caller without Fair can overtake the line.
//
// A ticket costs two writes, however long the line is. In each locker, only the first caller in line asks the
// database. It sleeps in the server until the ticket just ahead of it leaves, or polls where other waiters
// would.
//
// In one case the order is given up to avoid a deadlock. A caller's turn may come while its strategy cannot
// hold another lock, and a caller behind it may have the connection that it needs. So after one TTL it goes to
// the back of the line. It goes after a second if another call on its locker is waiting while it holds locks.
//
// # Tokens
//
// A lease draws its token the first time that you ask, which costs one committed write. A nested call for the
// same key shares it. Tokens are not consecutive: they keep up with the database's clock in microseconds. They
// fit in a JSON number.
package lock
