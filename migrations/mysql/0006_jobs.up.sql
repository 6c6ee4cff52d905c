-- Scheduled jobs. Every tick up to last_tick is accounted for, and never runs again.
CREATE TABLE IF NOT EXISTS sqllock_jobs (
    job_key     VARBINARY(2500) NOT NULL PRIMARY KEY,
    spec        LONGBLOB NOT NULL,
    last_tick   BIGINT NOT NULL,
    paused      BIGINT NOT NULL,
    version     BIGINT NOT NULL,
    expire_time BIGINT NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
