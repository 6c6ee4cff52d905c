-- Running schedulers, each with the schedules it has registered, as JSON.
CREATE TABLE IF NOT EXISTS sqllock_schedulers (
    scheduler_key BLOB NOT NULL PRIMARY KEY,
    schedules     BLOB NOT NULL,
    version       INTEGER NOT NULL,
    expire_time   INTEGER NOT NULL
);
