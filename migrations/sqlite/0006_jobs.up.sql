-- Scheduled jobs. Every tick up to last_tick is accounted for, and never runs again.
CREATE TABLE IF NOT EXISTS sqllock_jobs (
    job_key     BLOB NOT NULL PRIMARY KEY,
    spec        BLOB NOT NULL,
    last_tick   INTEGER NOT NULL,
    paused      INTEGER NOT NULL,
    version     INTEGER NOT NULL,
    expire_time INTEGER NOT NULL
);
