-- The fencing token, and the reaper's turn.
CREATE TABLE IF NOT EXISTS sqllock_counters (
    name  VARBINARY(255) NOT NULL PRIMARY KEY,
    value BIGINT NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
