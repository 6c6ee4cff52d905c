-- What a process could not read or run, for the doctor and the status page.
CREATE TABLE IF NOT EXISTS sqllock_troubles (
    trouble_key VARBINARY(32) NOT NULL PRIMARY KEY,
    subject     BLOB NOT NULL,
    cause       BLOB NOT NULL,
    instance    BLOB NOT NULL,
    expire_time BIGINT NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
