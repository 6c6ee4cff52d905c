-- A job's row expires 2592000000000 microseconds, or 30 days, after its next tick is due.

-- name: poll(after, before, floor)
-- The columns are those of type outlook. A next tick is looked for only three seconds ahead.
SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)),
       (SELECT coalesce(sum(version % 1000000007), 0) FROM sqllock_schedulers
        WHERE scheduler_key > :after AND scheduler_key < :before AND expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))),
       (SELECT expire_time FROM sqllock_jobs AS j FORCE INDEX (expire_time) WHERE job_key > :after AND job_key < :before
          AND expire_time BETWEEN :floor + 2592000000000 AND TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 2592000000000
        ORDER BY expire_time LIMIT 1),
       (SELECT expire_time - 2592000000000 FROM sqllock_jobs AS j FORCE INDEX (expire_time) WHERE job_key > :after AND job_key < :before
          AND expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 2592000000000
          AND expire_time < TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 2592003000000
        ORDER BY expire_time LIMIT 1),
       (SELECT start_time FROM sqllock_runs AS r WHERE expire_time = 9223372036854775807 AND job_key > :after AND job_key < :before AND outcome = 'pending'
          AND start_time <= TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))
          AND (SELECT paused FROM sqllock_jobs AS j WHERE j.job_key = r.job_key) <= on_demand LIMIT 1),
       (SELECT min(start_time) FROM sqllock_runs AS r WHERE expire_time = 9223372036854775807 AND job_key > :after AND job_key < :before AND outcome = 'pending'
          AND start_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))),
       (SELECT min(start_time) FROM sqllock_runs WHERE expire_time = 9223372036854775807 AND job_key > :after AND job_key < :before AND outcome = 'running'),
       EXISTS (SELECT 1 FROM sqllock_schedules WHERE pending = 1 AND job_key > :after AND job_key < :before);

-- name: due_ticks(after, before, from_time, from_key, now, size)
SELECT expire_time - 2592000000000, job_key, (SELECT kind FROM sqllock_schedules AS s WHERE s.job_key = j.job_key)
FROM sqllock_jobs AS j FORCE INDEX (expire_time)
WHERE (expire_time > :from_time + 2592000000000 OR expire_time = :from_time + 2592000000000 AND job_key > :from_key)
  AND expire_time <= :now + 2592000000000 AND job_key > :after AND job_key < :before
ORDER BY expire_time, job_key LIMIT :size;

-- name: lock_jobs(keys)
SELECT job_key, spec, last_tick, paused, version FROM sqllock_jobs FORCE INDEX (PRIMARY)
WHERE job_key IN (/*[*/:keys/*]*/) FOR UPDATE SKIP LOCKED;

-- name: existing_jobs(keys)
SELECT job_key FROM sqllock_jobs WHERE job_key IN (/*[*/:keys/*]*/);

-- name: open_runs(keys)
SELECT job_key, tick, last_tick, on_demand, attempt, crashes, transactional,
       lock_name, owner, instance, start_time, end_time, outcome, error_text
FROM sqllock_runs WHERE expire_time = 9223372036854775807 AND job_key IN (/*[*/:keys/*]*/);

-- name: create_jobs(job_key, spec, last_tick, paused, version, expire_time) divisible
INSERT IGNORE INTO sqllock_jobs (job_key, spec, last_tick, paused, version, expire_time)
VALUES /*[*/(:job_key, :spec, :last_tick, :paused, :version, :expire_time)/*]*/;

-- name: save_jobs(job_key, spec, last_tick, paused, version, expire_time) divisible
INSERT INTO sqllock_jobs (job_key, spec, last_tick, paused, version, expire_time)
VALUES /*[*/(:job_key, :spec, :last_tick, :paused, :version, :expire_time)/*]*/
ON DUPLICATE KEY UPDATE
    spec = VALUES(spec), last_tick = VALUES(last_tick), paused = VALUES(paused), version = VALUES(version),
    expire_time = VALUES(expire_time);

-- name: save_runs(run_key, job_key, tick, last_tick, on_demand, attempt, crashes, transactional, lock_name, owner, instance, start_time, end_time, outcome, error_text, expire_time) divisible
INSERT INTO sqllock_runs (run_key, job_key, tick, last_tick, on_demand, attempt, crashes, transactional, lock_name,
    owner, instance, start_time, end_time, outcome, error_text, expire_time)
VALUES /*[*/(:run_key, :job_key, :tick, :last_tick, :on_demand, :attempt, :crashes, :transactional, :lock_name, :owner,
    :instance, :start_time, :end_time, :outcome, :error_text, :expire_time)/*]*/
ON DUPLICATE KEY UPDATE
    tick = GREATEST(tick, VALUES(tick)), last_tick = GREATEST(last_tick, VALUES(last_tick)),
    transactional = VALUES(transactional), lock_name = VALUES(lock_name), owner = VALUES(owner),
    instance = VALUES(instance), start_time = VALUES(start_time), end_time = VALUES(end_time),
    outcome = VALUES(outcome), error_text = VALUES(error_text), expire_time = VALUES(expire_time);

-- name: specs_of(keys) divisible
SELECT job_key, spec, last_tick, expire_time,
       EXISTS (SELECT 1 FROM sqllock_schedules AS s WHERE s.job_key = j.job_key AND removed = 0)
FROM sqllock_jobs AS j WHERE job_key IN (/*[*/:keys/*]*/);

-- name: delete_jobs(keys)
DELETE FROM sqllock_jobs WHERE job_key IN (/*[*/:keys/*]*/);

-- name: delete_open_runs(keys)
DELETE r FROM (SELECT run_key FROM sqllock_runs WHERE expire_time = 9223372036854775807 AND job_key IN (/*[*/:keys/*]*/) FOR UPDATE SKIP LOCKED) AS pending
STRAIGHT_JOIN sqllock_runs AS r FORCE INDEX (PRIMARY) ON r.run_key = pending.run_key;

-- name: existing_runs(keys) divisible
SELECT run_key FROM sqllock_runs WHERE run_key IN (/*[*/:keys/*]*/);

-- name: delete_runs(keys)
DELETE FROM sqllock_runs WHERE run_key IN (/*[*/:keys/*]*/);

-- name: stored_of(keys)
SELECT job_key, kind, spec, arg, removed, pending, change_id, spec_time, return_time
FROM sqllock_schedules WHERE job_key IN (/*[*/:keys/*]*/);

-- name: store_schedule(key, kind, spec, arg, id)
-- The times turn on the old values, so they are assigned first.
INSERT INTO sqllock_schedules (job_key, kind, spec, arg, removed, pending, change_id, spec_time, return_time)
VALUES (:key, :kind, :spec, :arg, 0, 1, :id, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)), 0)
ON DUPLICATE KEY UPDATE
    return_time = IF(removed, VALUES(spec_time), return_time),
    spec_time   = IF(removed OR spec <> VALUES(spec), VALUES(spec_time), spec_time),
    kind = VALUES(kind), spec = VALUES(spec), arg = VALUES(arg), removed = 0, pending = 1, change_id = VALUES(change_id);

-- name: remove_added(key, id)
INSERT IGNORE INTO sqllock_schedules (job_key, kind, spec, arg, removed, pending, change_id, spec_time, return_time)
SELECT job_key, '', '', '', 1, 1, :id, 0, 0 FROM sqllock_jobs WHERE job_key = :key;

-- name: mark_applied(keys, ids)
UPDATE (SELECT DISTINCT job_key FROM sqllock_schedules FORCE INDEX (PRIMARY)
    WHERE job_key IN (/*[*/:keys/*]*/) AND change_id IN (/*[*/:ids/*]*/) FOR UPDATE SKIP LOCKED) AS mine
STRAIGHT_JOIN sqllock_schedules AS s FORCE INDEX (PRIMARY) ON s.job_key = mine.job_key
SET s.pending = 0;

-- name: drop_removed(keys, ids)
DELETE s FROM (SELECT DISTINCT job_key FROM sqllock_schedules FORCE INDEX (PRIMARY)
    WHERE job_key IN (/*[*/:keys/*]*/) AND change_id IN (/*[*/:ids/*]*/) FOR UPDATE SKIP LOCKED) AS mine
STRAIGHT_JOIN sqllock_schedules AS s FORCE INDEX (PRIMARY) ON s.job_key = mine.job_key;

-- name: latest_failures(after, before, offset, size)
-- Grouping by the index's first two columns lets the server jump over each job's earlier failures.
-- MySQL does not jump if the range has parameters, so the LIMIT keeps the namespace out of it.
-- To read only a job's last success, MySQL needs every column of the index in ORDER BY, and
-- MariaDB, which skips the versioned comment, needs only the last. With IN in place of the
-- join on outcomes, both would read every failure.
WITH by_outcome AS (
    SELECT outcome, job_key, max(start_time) AS began FROM sqllock_runs FORCE INDEX (outcome)
    WHERE outcome IN ('failed', 'timed_out', 'crashed', 'missed') GROUP BY outcome, job_key LIMIT 9223372036854775807
), latest AS (
    SELECT job_key, max(began) AS began FROM by_outcome WHERE job_key > :after AND job_key < :before GROUP BY job_key
), page AS (
    SELECT job_key, began,
           coalesce((SELECT start_time FROM sqllock_runs AS r FORCE INDEX (outcome) WHERE outcome = 'succeeded' AND r.job_key = latest.job_key
                     ORDER BY /*!80000 outcome DESC, r.job_key DESC, */ start_time DESC LIMIT 1) >= began, 0) AS recovered
    FROM latest
    WHERE (SELECT coalesce(removed, 0) FROM sqllock_jobs AS j LEFT JOIN sqllock_schedules USING (job_key) WHERE j.job_key = latest.job_key) = 0
    ORDER BY recovered, began DESC, job_key LIMIT :size OFFSET :offset
)
SELECT r.job_key, tick, last_tick, on_demand, attempt, crashes, transactional,
       lock_name, owner, instance, start_time, end_time, outcome, error_text, recovered
FROM page
STRAIGHT_JOIN (SELECT 'failed' AS name UNION ALL SELECT 'timed_out' UNION ALL SELECT 'crashed' UNION ALL SELECT 'missed') AS outcomes
STRAIGHT_JOIN sqllock_runs AS r FORCE INDEX (outcome) ON outcome = name AND r.job_key = page.job_key AND start_time = began;

-- name: latest_successes(jobs, rows) divisible
-- The order is spelled as in latest_failures.
SELECT job_key, tick FROM sqllock_runs FORCE INDEX (PRIMARY) WHERE run_key IN (/*[*/:rows/*]*/)
UNION ALL
SELECT job_key, coalesce((SELECT tick FROM sqllock_runs AS r FORCE INDEX (outcome) WHERE outcome = 'succeeded' AND r.job_key = j.job_key AND on_demand = 0
                          ORDER BY /*!80000 outcome DESC, r.job_key DESC, */ start_time DESC LIMIT 1), 0)
FROM sqllock_jobs AS j FORCE INDEX (PRIMARY) WHERE job_key IN (/*[*/:jobs/*]*/);

-- name: success_before(after, before)
SELECT tick FROM sqllock_runs FORCE INDEX (PRIMARY) WHERE run_key > :after AND run_key < :before AND outcome = 'succeeded' ORDER BY run_key DESC LIMIT 1;
