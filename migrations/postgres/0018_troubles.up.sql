-- What a process could not read or run, for the doctor and the status page.
CREATE TABLE IF NOT EXISTS sqllock_troubles (
    trouble_key bytea NOT NULL PRIMARY KEY,
    subject     bytea NOT NULL,
    cause       bytea NOT NULL,
    instance    bytea NOT NULL,
    expire_time bigint NOT NULL
);
