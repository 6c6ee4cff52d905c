-- The history of jobs: an attempt at a tick, or a stretch of ticks that did not run.
-- While it is pending or running, expire_time is the largest integer.
CREATE TABLE IF NOT EXISTS sqllock_runs (
    run_key       bytea NOT NULL PRIMARY KEY,
    job_key       bytea NOT NULL,
    tick          bigint NOT NULL,
    last_tick     bigint NOT NULL,
    on_demand     bigint NOT NULL,
    attempt       bigint NOT NULL,
    crashes       bigint NOT NULL,
    transactional bigint NOT NULL,
    lock_name     bytea NOT NULL,
    owner         text NOT NULL,
    instance      text NOT NULL,
    start_time    bigint NOT NULL,
    end_time      bigint NOT NULL,
    outcome       text NOT NULL,
    error_text    bytea NOT NULL,
    expire_time   bigint NOT NULL
);

CREATE INDEX IF NOT EXISTS sqllock_runs_expire_time ON sqllock_runs (expire_time);
