-- Leases: the holders of the uniquekey strategy, and waiters' tickets.
-- Times in every table are microseconds since 1970 by the database's clock.
-- An index on expire_time would slow every renewal.
CREATE TABLE IF NOT EXISTS sqllock_locks (
    lock_key     bytea NOT NULL PRIMARY KEY,
    owner        text NOT NULL,
    holder       text NOT NULL,
    acquire_time bigint NOT NULL,
    expire_time  bigint NOT NULL
);
