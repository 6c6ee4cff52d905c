-- name: fingerprint(after, before)
-- The clock, and numbers that change whenever a job or a live scheduler does.
SELECT now,
       (SELECT coalesce(sum(version % 1000000007), 0) FROM sqllock_jobs WHERE job_key > :after AND job_key < :before),
       (SELECT coalesce(sum(version % 1000000007), 0) FROM sqllock_schedulers
        WHERE scheduler_key > :after AND scheduler_key < :before AND expire_time > now)
FROM (SELECT CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000 AS now) AS clock;

-- name: lock_jobs(keys)
SELECT job_key, spec, last_tick, paused, version FROM sqllock_jobs
WHERE job_key IN (/*[*/:keys/*]*/);

-- name: existing_jobs(keys)
SELECT job_key FROM sqllock_jobs WHERE job_key IN (/*[*/:keys/*]*/);

-- name: open_runs(keys)
SELECT job_key, tick, last_tick, on_demand, attempt, crashes, transactional,
       lock_name, owner, instance, start_time, end_time, outcome, error_text
FROM sqllock_runs WHERE expire_time = 9223372036854775807 AND job_key IN (/*[*/:keys/*]*/);

-- name: create_jobs(job_key, spec, last_tick, paused, version, expire_time)
INSERT INTO sqllock_jobs (job_key, spec, last_tick, paused, version, expire_time)
VALUES /*[*/(:job_key, :spec, :last_tick, :paused, :version, :expire_time)/*]*/
ON CONFLICT DO NOTHING;

-- name: save_jobs(job_key, spec, last_tick, paused, version, expire_time)
INSERT INTO sqllock_jobs (job_key, spec, last_tick, paused, version, expire_time)
VALUES /*[*/(:job_key, :spec, :last_tick, :paused, :version, :expire_time)/*]*/
ON CONFLICT (job_key) DO UPDATE SET
    spec = excluded.spec, last_tick = excluded.last_tick, paused = excluded.paused, version = excluded.version,
    expire_time = excluded.expire_time;

-- name: save_runs(run_key, job_key, tick, last_tick, on_demand, attempt, crashes, transactional, lock_name, owner, instance, start_time, end_time, outcome, error_text, expire_time)
INSERT INTO sqllock_runs (run_key, job_key, tick, last_tick, on_demand, attempt, crashes, transactional, lock_name,
    owner, instance, start_time, end_time, outcome, error_text, expire_time)
VALUES /*[*/(:run_key, :job_key, :tick, :last_tick, :on_demand, :attempt, :crashes, :transactional, :lock_name, :owner,
    :instance, :start_time, :end_time, :outcome, :error_text, :expire_time)/*]*/
ON CONFLICT (run_key) DO UPDATE SET
    transactional = excluded.transactional, lock_name = excluded.lock_name, owner = excluded.owner,
    instance = excluded.instance, start_time = excluded.start_time, end_time = excluded.end_time,
    outcome = excluded.outcome, error_text = excluded.error_text, expire_time = excluded.expire_time;

-- name: register(key, schedules, version, expires)
INSERT INTO sqllock_schedulers (scheduler_key, schedules, version, expire_time) VALUES (:key, :schedules, :version, :expires)
ON CONFLICT (scheduler_key) DO UPDATE SET schedules = excluded.schedules, version = excluded.version, expire_time = excluded.expire_time;
