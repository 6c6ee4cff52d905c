// Package forupdate holds a lock as a row lock, with SELECT ... FOR UPDATE in a
// transaction that stays open.
//
// A holder that exits frees its lock at once, and it works through transaction
// poolers. Each lease occupies a connection, and on Postgres holds back vacuum,
// so it suits few and short locks. It refuses SQLite.
//
// # Limits
//
// Do not hold a forupdate lock for hours. It locks an anchor, the key's row in sqllock_anchors, in a
// transaction that stays open. On Postgres, that stops vacuum from removing newer dead rows in every table. On
// any server, it makes "ALTER TABLE sqllock_anchors" wait. Behind PgBouncer, each holder also occupies one of
// the pooler's server connections. A caller waits rather than take the last of those, because the holders' own
// queries need it.
//
// MySQL and MariaDB time sessions out in whole seconds, so on them forupdate and advisory round the TTL up. On
// MariaDB, idle_transaction_timeout and the related idle timeouts override the TTL of forupdate. Leave them at
// zero, or below your TTL.
package forupdate
