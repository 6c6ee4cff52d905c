-- Leases: the holders of the uniquekey strategy, and waiters' tickets.
-- Times in every table are microseconds since 1970 by the database's clock.
-- An index on expire_time would slow every renewal.
CREATE TABLE IF NOT EXISTS sqllock_locks (
    lock_key     VARBINARY(2500) NOT NULL PRIMARY KEY,
    owner        VARBINARY(255) NOT NULL,
    holder       VARBINARY(255) NOT NULL,
    acquire_time BIGINT NOT NULL,
    expire_time  BIGINT NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
