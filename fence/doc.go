// Package fence makes a transaction safe against its own lease having been lost.
//
// A holder can freeze, lose its lease, wake up and carry on writing. No lock
// prevents that, but the database that takes the writes can. Use [Do] to begin a
// guarded transaction, or [Guard] in one that you have begun.
//
// # Stale snapshots
//
// The check for [ErrStaleSnapshot] sees the commits of holders that took a txlock or used the guard. It
// returns the error when the snapshot has missed one of those, and in three cases where it cannot tell:
//
//   - The snapshot is about a minute old, and the reaper has since deleted rows that the check reads.
//   - On Postgres above READ COMMITTED, a reader is the first to use the guard on a key that has been idle for
//     a minute. It gets the error once.
//   - On Postgres above READ COMMITTED, a txlock in your own transaction has waited for a lease, or is the
//     first after a reader.
//
// A value that you read before taking the lock is never protected, at any isolation level. Read it again
// afterwards.
//
// On MySQL and MariaDB, a second key that is taken in a transaction of your own can get the error, although
// you have read nothing. Take several keys with one txlock.LockAll.
//
// # How the guard works
//
// The guard writes the key's row in sqllock_fences, and then checks that the lease is still held. The next
// holder's guard has to wait for that row. Guarded transactions on a key therefore run one at a time, even if
// the lease is released or lost before the commit.
//
// The guard covers every lease in the context, whichever strategy or driver it came from. It fails if any of
// them has been lost or released. It takes no second connection from the pool.
//
// # Errors of Guard
//
// fence.Guard can return fence.ErrStaleSnapshot. On MySQL and MariaDB it can also return a wrapped deadlock
// error, when several guards are waiting for a transaction that rolls back. After either, roll back, and run
// the transaction again under the same lease.
//
// # A holder frozen inside its transaction
//
// A holder that freezes inside a guarded transaction keeps the key's row locked. Once that transaction has
// blocked the next holder's guard for one TTL, the guard ends its database session, and logs that it did.
//
//   - A database user may always end its own sessions. If the frozen holder logged in as another user, and you
//     lack the right to end its session, the guard returns an error that names the session.
//   - The guard must be allowed to wait for a whole TTL, by its context and by any lock_timeout or
//     statement_timeout.
//   - The guard never ends the session of a txlock, which has no TTL.
//   - A txlock ends no session either, so it waits for the frozen holder until a guard has ended that one's
//     session. While it waits it can hold up such a guard: on MySQL and MariaDB a reader's, and anywhere one
//     that needs another key of its LockAll.
//   - On Postgres, a transaction labels only its first 16 keys as guarded. If it blocks a guard on a later
//     key, its session is ended only if that guard is waiting without a limit, and only if the transaction
//     holds no txlock.
//   - SQLite has no sessions to end. Nobody can write until the frozen process wakes or dies.
package fence
