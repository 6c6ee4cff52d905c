-- Running schedulers, each with the schedules it has registered, as JSON.
CREATE TABLE IF NOT EXISTS sqllock_schedulers (
    scheduler_key bytea NOT NULL PRIMARY KEY,
    schedules     bytea NOT NULL,
    version       bigint NOT NULL,
    expire_time   bigint NOT NULL
);
