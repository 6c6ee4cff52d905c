-- The rows that the forupdate strategy locks. One that nobody has locked means nothing.
CREATE TABLE IF NOT EXISTS sqllock_anchors (
    lock_key    VARBINARY(2500) NOT NULL PRIMARY KEY,
    expire_time BIGINT NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
