-- name: fingerprint(after, before)
-- The clock, and numbers that change whenever a job or a live scheduler does.
SELECT now,
       (SELECT coalesce(sum(version % 1000000007), 0) FROM sqllock_jobs WHERE job_key > :after AND job_key < :before),
       (SELECT coalesce(sum(version % 1000000007), 0) FROM sqllock_schedulers
        WHERE scheduler_key > :after AND scheduler_key < :before AND expire_time > now)
FROM (SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) AS now) AS clock;

-- name: lock_jobs(keys)
SELECT job_key, spec, last_tick, paused, version FROM sqllock_jobs FORCE INDEX (PRIMARY)
WHERE job_key IN (/*[*/:keys/*]*/) FOR UPDATE SKIP LOCKED;

-- name: existing_jobs(keys)
SELECT job_key FROM sqllock_jobs WHERE job_key IN (/*[*/:keys/*]*/);

-- name: open_runs(keys)
SELECT job_key, tick, last_tick, on_demand, attempt, crashes, transactional,
       lock_name, owner, instance, start_time, end_time, outcome, error_text
FROM sqllock_runs WHERE expire_time = 9223372036854775807 AND job_key IN (/*[*/:keys/*]*/);

-- name: create_jobs(job_key, spec, last_tick, paused, version, expire_time)
INSERT IGNORE INTO sqllock_jobs (job_key, spec, last_tick, paused, version, expire_time)
VALUES /*[*/(:job_key, :spec, :last_tick, :paused, :version, :expire_time)/*]*/;

-- name: save_jobs(job_key, spec, last_tick, paused, version, expire_time)
INSERT INTO sqllock_jobs (job_key, spec, last_tick, paused, version, expire_time)
VALUES /*[*/(:job_key, :spec, :last_tick, :paused, :version, :expire_time)/*]*/
ON DUPLICATE KEY UPDATE
    spec = VALUES(spec), last_tick = VALUES(last_tick), paused = VALUES(paused), version = VALUES(version),
    expire_time = VALUES(expire_time);

-- name: save_runs(run_key, job_key, tick, last_tick, on_demand, attempt, crashes, transactional, lock_name, owner, instance, start_time, end_time, outcome, error_text, expire_time)
INSERT INTO sqllock_runs (run_key, job_key, tick, last_tick, on_demand, attempt, crashes, transactional, lock_name,
    owner, instance, start_time, end_time, outcome, error_text, expire_time)
VALUES /*[*/(:run_key, :job_key, :tick, :last_tick, :on_demand, :attempt, :crashes, :transactional, :lock_name, :owner,
    :instance, :start_time, :end_time, :outcome, :error_text, :expire_time)/*]*/
ON DUPLICATE KEY UPDATE
    transactional = VALUES(transactional), lock_name = VALUES(lock_name), owner = VALUES(owner),
    instance = VALUES(instance), start_time = VALUES(start_time), end_time = VALUES(end_time),
    outcome = VALUES(outcome), error_text = VALUES(error_text), expire_time = VALUES(expire_time);

-- name: register(key, schedules, version, expires)
INSERT INTO sqllock_schedulers (scheduler_key, schedules, version, expire_time) VALUES (:key, :schedules, :version, :expires)
ON DUPLICATE KEY UPDATE schedules = VALUES(schedules), version = VALUES(version), expire_time = VALUES(expire_time);
