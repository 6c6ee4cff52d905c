-- Leases: the holders of the uniquekey strategy, and waiters' tickets.
-- Times in every table are microseconds since 1970 by the database's clock.
-- An index on expire_time would slow every renewal.
CREATE TABLE IF NOT EXISTS sqllock_locks (
    lock_key     BLOB NOT NULL PRIMARY KEY,
    owner        TEXT NOT NULL,
    holder       TEXT NOT NULL,
    acquire_time INTEGER NOT NULL,
    expire_time  INTEGER NOT NULL
) WITHOUT ROWID;
