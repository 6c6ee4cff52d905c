// Package migrations creates and upgrades the sqllock_* tables.
//
// Call [Up] at start-up, or apply [Files] with your own tool, in which case the
// application needs no right to change the schema. The version is kept in
// sqllock_migrations, in golang-migrate's layout.
//
// # Migrating
//
// Call Up at every start. Any number of instances may call it at once, also through PgBouncer, and one that is
// killed midway leaves nothing to repair. If the schema is up to date, or newer than your build, Up only
// reads.
//
// To add an index, Up must wait for the transactions that are using the table, and new statements on that
// table wait behind it. So it waits 2, 4 and then 8 seconds, with pauses that let them through. If a
// transaction is still open after that, Up fails and says so. If you migrate with your own tool, set
// lock_timeout on Postgres, or lock_wait_timeout on MySQL.
//
// The version is kept in the table sqllock_migrations, apart from your own migrations. migrations.Down drops
// every sqllock table but that one. If golang-migrate's own command has left the version marked as dirty, Up
// reports that, and does not repair it.
//
// Up, migrations.Check and "sqllock migrate status" judge the schema by the tables and functions that exist,
// rather than by the recorded version. So they recognise a schema that another tool applied, and Up creates
// whatever a restore left out. If a newer build has recorded its version, they leave the schema to that build.
//
// # The tables
//
//   - sqllock_locks: uniquekey leases, the rows that txlocks lock against them, waiters' tickets, leaders'
//     names, and notes of who holds forupdate and advisory locks. A row is deleted once it has expired or been
//     released.
//   - sqllock_anchors: One row for each key, which forupdate locks. A row is deleted after a minute, if it is
//     not locked.
//   - sqllock_readers: Readers of the advisory strategy, on MySQL. A row is deleted once the reader's session
//     has gone.
//   - sqllock_fences: One row for each key, which the guard and txlock write. On MySQL and MariaDB, a second on
//     which txlocks queue. A row is deleted a minute after the last write, if it is not locked. On MySQL and
//     MariaDB, after two minutes.
//   - sqllock_counters: The counter for fencing tokens, and the reaper's own state. Its rows are never deleted,
//     and there are at most five rows.
//   - sqllock_jobs: Each job's schedule and last tick. A row is deleted 30 days after its next tick was due,
//     unless the job is paused or is a stored schedule.
//   - sqllock_schedules: Stored schedules. A scheduler deletes the row of a removed schedule.
//   - sqllock_runs: The jobs' history. A row is deleted after the scheduler's WithHistory.
//   - sqllock_schedulers: The schedulers and task queues that are running, and the jobs and kinds that each can
//     run. A row is deleted once it has expired.
//   - sqllock_requests: Idempotency keys and their results. A row is deleted after idempotency's WithRetention.
//   - sqllock_troubles: What an instance could not read or run, for doctor. A row is deleted a day after it was
//     last met.
//   - sqllock_task_requests: Tasks as they were requested. A row is deleted when an instance that handles the
//     kind has merged them; an ordered one when its turn comes.
//   - sqllock_tasks: Each task that is waiting, running or dead, what became of each key, and each kind's pause
//     and rate. A row is deleted a day after it is over and nothing holds it back; a dead one after
//     WithDeadRetention, unless it is ordered.
//   - sqllock_rates: What each key of a limiter has used. A row is deleted once it has its whole allowance back.
//
// Times are BIGINT columns, in microseconds since 1970 by the database's clock. Keys, and any other text from
// users, are in binary columns. A key outside any namespace is stored as it is. Package internal/keys shows
// how other keys are spelled.
//
// Postgres also gets four functions: sqllock_wait_anchor, sqllock_wait_advisory, sqllock_try_fence and
// sqllock_take_fence. They keep a wait that times out, or a txlock that meets a lease, from aborting its
// transaction, and out of the server's log.
//
// The order of task requests comes from the id of sqllock_task_requests. A move by logical replication leaves
// its sequence behind. "sqllock doctor" reports that, and migrations.Up mends it.
//
// Every statement that the library runs is in a .sql file beside the code that runs it.
package migrations
