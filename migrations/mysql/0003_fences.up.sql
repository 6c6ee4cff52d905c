-- The rows that guarded transactions write, and so queue on.
CREATE TABLE IF NOT EXISTS sqllock_fences (
    lock_key    VARBINARY(2500) NOT NULL PRIMARY KEY,
    owner       VARBINARY(255) NOT NULL,
    session_id  BIGINT UNSIGNED NOT NULL,
    expire_time BIGINT NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
