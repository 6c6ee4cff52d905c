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

-- name: latest_successes(jobs, rows)
SELECT job_key, tick FROM sqllock_runs WHERE run_key IN (/*[*/:rows/*]*/)
UNION ALL
SELECT job_key, coalesce((SELECT tick FROM sqllock_runs AS r WHERE outcome = 'succeeded' AND r.job_key = j.job_key AND on_demand = 0
                          ORDER BY start_time DESC LIMIT 1), 0)
FROM sqllock_jobs AS j WHERE job_key IN (/*[*/:jobs/*]*/);

-- name: success_before(after, before, tick)
SELECT coalesce(max(tick), 0) FROM (
    SELECT tick FROM (SELECT tick FROM sqllock_runs WHERE run_key > :after AND run_key < :before AND outcome = 'succeeded' ORDER BY run_key DESC LIMIT 1) AS recorded
    UNION ALL
    SELECT last_tick FROM sqllock_runs WHERE run_key = :after AND last_tick < :tick) AS known;

-- name: complete(key, owner, expires)
UPDATE sqllock_runs SET outcome = 'succeeded', expire_time = :expires WHERE run_key = :key AND owner = :owner AND outcome = 'running';

-- name: time_run(key, owner, end, expires)
UPDATE sqllock_runs SET end_time = :end, expire_time = :expires WHERE run_key = :key AND owner = :owner AND outcome = 'succeeded';

-- name: runs_ahead(after, before, time)
SELECT job_key, tick, last_tick, on_demand, attempt, crashes, transactional,
       lock_name, owner, instance, start_time, end_time, outcome, error_text
FROM sqllock_runs WHERE run_key > :after AND run_key < :before AND start_time > :time;

-- name: jobs_ahead(after, before, time, size)
SELECT job_key FROM sqllock_jobs WHERE job_key > :after AND job_key < :before AND version > :time LIMIT :size;

-- name: all_stored(after, before)
SELECT job_key, kind, spec, arg, removed, pending, change_id, spec_time, return_time
FROM sqllock_schedules WHERE job_key > :after AND job_key < :before;

-- name: stored_changed(after, before, size)
SELECT job_key FROM sqllock_schedules WHERE pending = 1 AND job_key > :after AND job_key < :before LIMIT :size;

-- name: remove_schedule(key, id)
UPDATE sqllock_schedules SET removed = 1, pending = 1, change_id = :id WHERE job_key = :key AND (removed = 0 OR change_id = :id);

-- name: running_since(after, before, earlier, later)
SELECT r.job_key, s.kind, r.owner, r.lock_name, r.transactional, r.tick, r.attempt, r.on_demand
FROM sqllock_runs AS r LEFT JOIN sqllock_schedules AS s ON s.job_key = r.job_key
WHERE r.expire_time = 9223372036854775807 AND r.job_key > :after AND r.job_key < :before AND r.outcome = 'running'
  AND (r.start_time <= :earlier OR r.start_time > :later);

-- name: due_runs(after, before, from_time, from_key, now, size)
SELECT r.start_time, r.job_key, (SELECT kind FROM sqllock_schedules AS s WHERE s.job_key = r.job_key)
FROM sqllock_runs AS r
WHERE r.expire_time = 9223372036854775807 AND r.job_key > :after AND r.job_key < :before AND r.outcome = 'pending' AND r.start_time <= :now
  AND (r.start_time > :from_time OR r.start_time = :from_time AND r.job_key > :from_key)
  AND (SELECT paused FROM sqllock_jobs AS j WHERE j.job_key = r.job_key) <= r.on_demand
ORDER BY r.start_time, r.job_key LIMIT :size;

-- name: find_jobs(from, before, paused, expires, size)
SELECT job_key FROM sqllock_jobs AS j
WHERE job_key >= :from AND job_key < :before AND paused >= :paused AND expire_time + 0 <= :expires
  AND coalesce((SELECT removed FROM sqllock_schedules AS s WHERE s.job_key = j.job_key), 0) = 0
ORDER BY job_key LIMIT :size;

-- name: open_jobs(from, before)
SELECT job_key FROM sqllock_runs WHERE expire_time = 9223372036854775807 AND job_key >= :from AND job_key < :before;

-- name: lock_rows(key, before, now)
SELECT count(*) FROM sqllock_locks WHERE lock_key >= :key AND lock_key < :before AND expire_time > :now;

-- name: latest_telling(after, before)
SELECT job_key, tick, last_tick, on_demand, attempt, crashes, transactional,
       lock_name, owner, instance, start_time, end_time, outcome, error_text
FROM sqllock_runs WHERE run_key > :after AND run_key < :before AND outcome NOT IN ('skipped', 'paused', 'pending', 'running') ORDER BY run_key DESC LIMIT 1;

-- name: asked_since(after, before, since)
SELECT count(*) FROM sqllock_runs WHERE run_key > :after AND run_key < :before AND on_demand = 1 AND start_time >= :since;

-- name: passed_over(after, before, since)
SELECT job_key, tick, last_tick, on_demand, attempt, crashes, transactional,
       lock_name, owner, instance, start_time, end_time, outcome, error_text
FROM sqllock_runs WHERE run_key > :after AND run_key < :before AND attempt = 0 AND last_tick >= :since ORDER BY run_key;

-- name: attempted(after, before)
SELECT DISTINCT tick FROM sqllock_runs WHERE run_key > :after AND run_key < :before AND attempt > 0;

-- name: jobs_of(keys)
SELECT job_key, spec, last_tick, paused, version FROM sqllock_jobs WHERE job_key IN (/*[*/:keys/*]*/);

-- name: recent_runs(after, before, size)
-- One SELECT for each job. The comma between repetitions follows job_key, and the last SELECT only ends the union.
SELECT job_key, /*[*/tick, last_tick, on_demand, attempt, crashes, transactional, lock_name, owner, instance, start_time, end_time, outcome, error_text
FROM (SELECT * FROM sqllock_runs WHERE run_key > :after AND run_key < :before ORDER BY run_key DESC LIMIT :size) AS recent
UNION ALL
SELECT job_key/*]*/, tick, last_tick, on_demand, attempt, crashes, transactional, lock_name, owner, instance, start_time, end_time, outcome, error_text
FROM sqllock_runs WHERE 1 = 0;
