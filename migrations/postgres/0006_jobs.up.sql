-- Scheduled jobs. Every tick up to last_tick is accounted for, and never runs again.
CREATE TABLE IF NOT EXISTS sqllock_jobs (
    job_key     bytea NOT NULL PRIMARY KEY,
    spec        bytea NOT NULL,
    last_tick   bigint NOT NULL,
    paused      bigint NOT NULL,
    version     bigint NOT NULL,
    expire_time bigint NOT NULL
);
