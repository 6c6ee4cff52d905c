-- GET_LOCK has no shared mode. A reader of lock_name holds the lock named reader,
-- and its row counts for as long as it does.
CREATE TABLE IF NOT EXISTS sqllock_readers (
    reader    VARBINARY(64) NOT NULL PRIMARY KEY,
    lock_name VARBINARY(64) NOT NULL,
    INDEX sqllock_readers_lock_name (lock_name)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
