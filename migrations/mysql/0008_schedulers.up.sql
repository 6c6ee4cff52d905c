-- Running schedulers, each with the schedules it has registered, as JSON.
CREATE TABLE IF NOT EXISTS sqllock_schedulers (
    scheduler_key VARBINARY(2500) NOT NULL PRIMARY KEY,
    schedules     LONGBLOB NOT NULL,
    version       BIGINT NOT NULL,
    expire_time   BIGINT NOT NULL
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
