-- name: all_jobs(after, before)
SELECT job_key, spec, last_tick, paused, version FROM sqllock_jobs WHERE job_key > :after AND job_key < :before;

-- name: all_open_runs(after, before)
SELECT job_key, tick, last_tick, on_demand, attempt, crashes, transactional,
       lock_name, owner, instance, start_time, end_time, outcome, error_text
FROM sqllock_runs WHERE expire_time = 9223372036854775807 AND job_key > :after AND job_key < :before;

-- name: history(after, before, size)
SELECT job_key, tick, last_tick, on_demand, attempt, crashes, transactional,
       lock_name, owner, instance, start_time, end_time, outcome, error_text
FROM sqllock_runs WHERE run_key > :after AND run_key < :before ORDER BY run_key DESC LIMIT :size;

-- name: complete(key, owner, expires)
UPDATE sqllock_runs SET outcome = 'succeeded', expire_time = :expires WHERE run_key = :key AND owner = :owner AND outcome = 'running';

-- name: time_run(key, owner, end)
UPDATE sqllock_runs SET end_time = :end WHERE run_key = :key AND owner = :owner AND outcome = 'succeeded';

-- name: registrations(after, before, now)
SELECT schedules FROM sqllock_schedulers WHERE scheduler_key > :after AND scheduler_key < :before AND expire_time > :now;

-- name: heartbeat(key, expires)
UPDATE sqllock_schedulers SET expire_time = :expires WHERE scheduler_key = :key;

-- name: deregister(key)
DELETE FROM sqllock_schedulers WHERE scheduler_key = :key;
