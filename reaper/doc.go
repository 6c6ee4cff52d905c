// Package reaper deletes the expired rows of every sqllock table, in small
// batches, on one instance at a time, without ever waiting for a holder.
//
// A reaper already runs for each handle that is in use. This package is for
// programs that switch it off with sqldb.WithoutReaper and reap elsewhere, or at
// another pace. Locks are correct whether or not anything reaps.
//
// # Cleanups
//
// A cleanup deletes 512 rows at a time by primary key, rests between batches, and skips rows that are locked.
// On Postgres it keeps a row of sqllock_fences for as long as an open snapshot could need it. A cleanup that
// fails is logged and tried again. Closing your pool stops it.
//
// If a cleanup finds more than 8,192 rows in one table, it speeds up, except on SQLite. It stops resting, and
// deletes up to four batches at once, on at most a quarter of the pool. The next cleanup then follows after
// three seconds.
//
// The reaper starts a second after the handle's first use. A program that finishes sooner makes a brief
// cleanup, if one is due:
//
//   - when it closes its last locker or idempotency guard;
//   - after its first txlock.Do or fence.Do has committed;
//   - for "sqllock run", as it exits.
//
// A brief cleanup stops after 200 ms, and leaves any backlog to the next program. It gives up on a slow
// database after a second. The first txlock.Do or fence.Do cannot tell how long the program will last, so it
// may take that much longer in any program that has no locker or guard open. If no cleanup is due, finding
// that out costs two queries. A short program that only locks transactions of its own, as with txlock.Lock,
// should call reaper.Once.
package reaper
