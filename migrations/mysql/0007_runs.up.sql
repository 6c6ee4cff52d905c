-- The history of jobs: an attempt at a tick, or a stretch of ticks that did not run.
-- While it is pending or running, expire_time is the largest integer.
CREATE TABLE IF NOT EXISTS sqllock_runs (
    run_key       VARBINARY(2500) NOT NULL PRIMARY KEY,
    job_key       VARBINARY(2500) NOT NULL,
    tick          BIGINT NOT NULL,
    last_tick     BIGINT NOT NULL,
    on_demand     BIGINT NOT NULL,
    attempt       BIGINT NOT NULL,
    crashes       BIGINT NOT NULL,
    transactional BIGINT NOT NULL,
    lock_name     LONGBLOB NOT NULL,
    owner         VARBINARY(255) NOT NULL,
    instance      VARBINARY(255) NOT NULL,
    start_time    BIGINT NOT NULL,
    end_time      BIGINT NOT NULL,
    outcome       VARBINARY(255) NOT NULL,
    error_text    LONGBLOB NOT NULL,
    expire_time   BIGINT NOT NULL,
    INDEX sqllock_runs_expire_time (expire_time)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
