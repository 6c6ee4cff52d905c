// Package sqldb is the handle on a database. Make one with pgdb, mysqldb or
// sqlitedb, and give it to everything that uses that database.
//
// A handle never closes the application's pool, and needs no closing itself. While a
// locker or an idempotency guard is open on it, sqllock keeps a few connections of its
// own beside that pool; see [WithConnections].
//
// # Connections
//
// sqllock runs its own statements on connections of its own, so a full pool stops no renewal, claim or
// takeover. It opens them beside your pool, with that pool's settings and hooks. In the server's connection
// limit, allow four for each pool of each process, and the pinned ones if you use forupdate or advisory. All
// handles on one pool share them, and sqldb.WithConnections(n) raises the number. For a sql.DB from pgx's
// stdlib.OpenDBFromPool, the pool is the pgxpool underneath, unless the sql.DB has a limit of its own. The
// transactions that sqllock begins for you, as in txlock.Do and DoTx, are always on your pool.
//
//   - Its own, for statements: Taking, renewing and releasing leases; claims, polls, listings and the reaper.
//     There are up to four, counting those for a session, and one or two while the process is quiet, or three if
//     it holds a lease beside a running queue. One is always left for locks, so slow work delays no renewal. On
//     MySQL, where taking a lock can wait a second for its row, one more is left for renewals.
//   - Its own, for a session: LISTEN, and the signals of a locker's keys, with one for each TTL. They are at
//     most two of the four, or one on MySQL. Without one, a queue or a waiter polls.
//   - Its own, pinned: The sessions in which forupdate and advisory locks live, or are waited for. They are
//     beyond the four, up to the pool's size less two, or 64. A nested call that could never get one fails at
//     once.
//   - Yours, if you can spare it: Sleeping in the server for a signal, a second at a time; its statements that
//     have queued for 20 ms. sqllock uses at most half the pool, at most 16, none from a pool of three or fewer,
//     and never the last that is free.
//
// Its own stay open while a locker or an idempotency guard is, and a queue or a scheduler keeps them for as long
// as its locker is open. One is kept for five minutes without use, and the others for five seconds. The pool's
// limits on a connection's lifetime and idle time apply too, so new credentials and a moved primary are picked
// up. Only a pinned session outlasts them, until it holds no lock. With nothing open, as in a program that
// only uses txlock, none is kept: a statement of sqllock's borrows a free connection of the pool, or else opens one
// and closes it.
//
// While both sessions are in use, all work but the locks' shares one connection, and what your pool can spare.
// If that pool is often full and you run slow listings beside a queue, raise the number.
//
// A connection of yours goes back 100 ms after its last use, or at once if the pool is full, with its settings
// restored and no lock on it. If there is any doubt about its state, it is closed instead.
//
// Before it uses an idle connection, sqllock looks whether the server has closed it. After 45 s it also pings,
// in case a firewall has. On Windows, and with a driver whose socket it cannot reach, it pings after a second.
//
// Stopping a statement closes its connection. So if a caller is cancelled during a short statement, that gets
// up to a second to finish.
//
// # When no connection can be opened
//
// If the server refuses a connection, sqllock takes one from the pool in its place until it can open one, and
// one for each pinned session. A call that gets none from the server, and none from a full pool for 8 s, fails
// with ErrUnavailable. The message names both. A transaction that sqllock begins fails likewise if the pool has been
// full for 8 s and given us nothing. So does a wait for a pinned connection, as their holders may need the
// pool. With forupdate, give WithWait to a lock that you take in a transaction of your own.
//
// # Postgres's lock table
//
// Postgres keeps every advisory lock in a table of fixed size, and a full table stops the whole server.
// Besides the locks of the advisory strategy, whose limit its package gives, sqllock takes these:
//
//   - A locker, as signals: 32, or 4 while it knows of no waiters.
//   - One call to fence.Guard, or all the leases inside a transaction that sqllock began: 18.
//   - A txlock: 1.
//
// By default the table has 64 places for each connection. These figures are well under that, so they are safe
// for any number of instances.
//
// # What is refused
//
// Where a lock would not exclude anyone, sqllock returns lock.ErrUnsupported instead of granting it.
//
//   - A Postgres standby, or default_transaction_read_only. MySQL or MariaDB with read_only, innodb_read_only
//     (as on an Aurora reader) or transaction_read_only: A lock there does not exclude clients of the primary.
//     Connect to the primary. sqllock cannot recognise a MySQL replica that has none of these settings.
//   - TiDB, Vitess (PlanetScale), CockroachDB, YugabyteDB: They speak the protocol, but may accept a lock
//     without taking it. Keep the locks on a supported server. These four are recognised by their version
//     string. For any other product, run "sqllock doctor", which tests exclusion.
//   - Galera, and multi-primary Group Replication: Each node has its own locks. Send every client to one node,
//     and pass sqldb.SingleWriter().
//   - Two sets of sqllock tables, where the "$user" in Postgres's search path chooses between them: Each role
//     would lock in its own set. Pass sqldb.WithSchema.
//   - advisory through a Postgres pooler: The lock and the unlock may reach different sessions. Use another
//     strategy. If the pooler gives each client a session of its own, pass sqldb.SessionPooler().
//
// # Managed services and poolers
//
// The tests run on self-hosted Postgres, MySQL, MariaDB and PgBouncer. No managed service has been tested.
// Where the list says "imitated", a test gives a local server the behaviour that has been reported for the
// product. Run "sqllock doctor" against your own address before you deploy.
//
//   - PgBouncer, transaction mode: Everything works but advisory, which is refused. uniquekey waiters poll. pgx
//     needs no settings for sqllock's statements, and lib/pq needs binary_parameters=yes. Version 1.18 can exit
//     when a client dies while cancelling a statement, so prefer a current one. It is tested on 1.18, also under
//     faults.
//   - PgBouncer, session mode: It looks like any other pooler, so advisory needs sqldb.SessionPooler(). The
//     option is tested, but not against session mode.
//   - Neon's proxy, Supabase's Supavisor: They are reported to answer a login with SQLSTATE XX000 while Postgres
//     is out of reach. sqllock returns ErrUnavailable for that, and schedulers and elections try again. This is
//     imitated.
//   - Aurora MySQL readers: They are reported to set innodb_read_only without read_only. MySQL grants GET_LOCK
//     in that state, so sqllock refuses it. Use the writer's endpoint. This is imitated.
//   - An RDS for Postgres blue/green copy: It is reported to be held read-only by default_transaction_read_only.
//     Postgres grants advisory locks in that state, so sqllock refuses it. This is imitated.
//   - The primary of a managed Postgres, MySQL or MariaDB: sqllock needs no superuser and no extension, only the
//     rights that docs/schema.md lists. Those are tested on local servers.
//   - TiDB, Vitess (PlanetScale), CockroachDB, YugabyteDB: Refused. TiDB is reported to accept FOR UPDATE SKIP
//     LOCKED without locking, and CockroachDB's session advisory locks to return true without locking. This is
//     imitated, by version string.
//   - Galera, multi-primary Group Replication: Refused without sqldb.SingleWriter(). Galera is tested on one
//     node, and Group Replication is not.
//   - ProxySQL, RDS Proxy and other poolers: Nothing has been measured. sqllock does not detect a pooler in
//     front of MySQL or MariaDB.
//
// sqllock detects a Postgres pooler by the process id that the client is given at login, which a pooler makes
// up. A wrapper around the driver, other than otelsql, hides that id, so it counts as a pooler too.
//
// # Server settings
//
// These settings get in sqllock's way. "sqllock doctor" checks them, and prints the remedy.
//
//   - binlog_format=STATEMENT: sqllock's writes fail with ErrUnsupported. Set ROW or MIXED.
//   - max_prepared_stmt_count has been reached: Calls fail with ErrUnavailable. Allow 64 statements for each
//     connection.
//   - A sqllock table is not InnoDB: forupdate, txlock and the guard exclude nobody. "ALTER TABLE ... ENGINE =
//     InnoDB".
//   - EXECUTE has been revoked on Postgres: Waiting for a key, or trying one, can fail. Grant the rights.
//
// The next settings need no change: every feature is tested with them set. Inside your own transactions, your
// timeouts still apply.
//
//   - Postgres: statement_timeout, lock_timeout, transaction_timeout, both idle timeouts,
//     default_transaction_isolation, synchronous_commit, row_security, temp_file_limit, bytea_output,
//     DateStyle, TimeZone, plpgsql.extra_errors, a publication of all tables.
//   - MySQL, MariaDB: sql_safe_updates, sql_select_limit, max_join_size, sql_mode, autocommit,
//     transaction_isolation, binlog_row_image, innodb_lock_wait_timeout, innodb_deadlock_detect,
//     max_allowed_packet of 1 MB, a limit on statement time, required primary keys, default_storage_engine,
//     time_zone, the connection's character set and collation.
//
// # Postgres schemas
//
// With [WithSchema], every statement names the schema. The choice therefore holds through PgBouncer, for
// several handles on one pool, and in a transaction that changes its search path. The name is used exactly as
// given, without folding its case. MySQL, MariaDB and SQLite refuse the option, as their tables are in the
// database that the connection names.
//
// migrations.Up creates the schema if it is missing. If you migrate with your own tool, create the schema, and
// apply the files with it as the search path. The script from "sqllock migrate print --schema locks" sets the
// path for you.
//
// Without the option, the search path finds the tables, and Up upgrades them where they are. Postgres's
// default path starts with "$user", so a role that has a schema of its own name could get its own set of
// tables. Locks in two sets do not exclude each other, so sqllock checks for that:
//
//   - There is one set of tables, and the role reaches it: It is used, wherever it is.
//   - One set is in a role's own schema, and a different role would use another: Locks, migrations and doctor
//     fail with lock.ErrUnsupported, which names both schemas.
//   - Up would create such a second set: It fails in the same way.
//
// To mend this, give every process the same WithSchema, and drop the tables that are left over. If tenants are
// meant to have separate sets, give each its own WithSchema, or a search path that names its schema ahead of
// any "$user". A pool stops checking once it has found its tables, so restart your processes after you add or
// move a set.
//
// Advisory locks belong to the whole database, not to a schema. Two schemas therefore share the keys of the
// advisory strategy. Also, an idempotency key that is in progress in one schema can be reported as in progress
// in the other. To keep them apart, use lock.WithNamespace and distinct idempotency scopes.
package sqldb
