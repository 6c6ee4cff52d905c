-- The rows that the forupdate strategy locks. One that nobody has locked means nothing.
CREATE TABLE IF NOT EXISTS sqllock_anchors (
    lock_key    bytea NOT NULL PRIMARY KEY,
    expire_time bigint NOT NULL
);
