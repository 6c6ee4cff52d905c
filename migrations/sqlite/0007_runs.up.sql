-- The history of jobs: an attempt at a tick, or a stretch of ticks that did not run.
-- While it is pending or running, expire_time is the largest integer.
CREATE TABLE IF NOT EXISTS sqllock_runs (
    run_key       BLOB NOT NULL PRIMARY KEY,
    job_key       BLOB NOT NULL,
    tick          INTEGER NOT NULL,
    last_tick     INTEGER NOT NULL,
    on_demand     INTEGER NOT NULL,
    attempt       INTEGER NOT NULL,
    crashes       INTEGER NOT NULL,
    transactional INTEGER NOT NULL,
    lock_name     BLOB NOT NULL,
    owner         TEXT NOT NULL,
    instance      TEXT NOT NULL,
    start_time    INTEGER NOT NULL,
    end_time      INTEGER NOT NULL,
    outcome       TEXT NOT NULL,
    error_text    BLOB NOT NULL,
    expire_time   INTEGER NOT NULL
);

CREATE INDEX IF NOT EXISTS sqllock_runs_expire_time ON sqllock_runs (expire_time);
