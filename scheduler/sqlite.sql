-- A job's row expires 2592000000000 microseconds, or 30 days, after its next tick is due.

-- name: poll(after, before, floor)
-- The columns are those of type outlook. A next tick is looked for only three seconds ahead.
SELECT CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000,
       (SELECT coalesce(sum(version % 1000000007), 0) FROM sqllock_schedulers
        WHERE scheduler_key > :after AND scheduler_key < :before AND expire_time > CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000),
       (SELECT expire_time FROM sqllock_jobs AS j WHERE +job_key > :after AND +job_key < :before
          AND expire_time BETWEEN :floor + 2592000000000 AND CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000 + 2592000000000
        ORDER BY expire_time LIMIT 1),
       (SELECT expire_time - 2592000000000 FROM sqllock_jobs AS j WHERE +job_key > :after AND +job_key < :before
          AND expire_time > CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000 + 2592000000000
          AND expire_time < CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000 + 2592003000000
        ORDER BY expire_time LIMIT 1),
       (SELECT start_time FROM sqllock_runs AS r WHERE expire_time = 9223372036854775807 AND job_key > :after AND job_key < :before AND outcome = 'pending'
          AND start_time <= CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000
          AND (SELECT paused FROM sqllock_jobs AS j WHERE j.job_key = r.job_key) <= on_demand LIMIT 1),
       (SELECT min(start_time) FROM sqllock_runs AS r WHERE expire_time = 9223372036854775807 AND job_key > :after AND job_key < :before AND outcome = 'pending'
          AND start_time > CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000),
       (SELECT min(start_time) FROM sqllock_runs WHERE expire_time = 9223372036854775807 AND job_key > :after AND job_key < :before AND outcome = 'running'),
       EXISTS (SELECT 1 FROM sqllock_schedules WHERE pending = 1 AND job_key > :after AND job_key < :before);

-- name: due_ticks(after, before, from_time, from_key, now, size)
SELECT expire_time - 2592000000000, job_key, (SELECT kind FROM sqllock_schedules AS s WHERE s.job_key = j.job_key)
FROM sqllock_jobs AS j
WHERE (expire_time, job_key) > (:from_time + 2592000000000, :from_key)
  AND expire_time <= :now + 2592000000000 AND +job_key > :after AND +job_key < :before
ORDER BY expire_time, job_key LIMIT :size;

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
    tick = max(tick, excluded.tick), last_tick = max(last_tick, excluded.last_tick),
    transactional = excluded.transactional, lock_name = excluded.lock_name, owner = excluded.owner,
    instance = excluded.instance, start_time = excluded.start_time, end_time = excluded.end_time,
    outcome = excluded.outcome, error_text = excluded.error_text, expire_time = excluded.expire_time;

-- name: specs_of(keys)
SELECT job_key, spec, last_tick, expire_time,
       EXISTS (SELECT 1 FROM sqllock_schedules AS s WHERE s.job_key = j.job_key AND removed = 0)
FROM sqllock_jobs AS j WHERE job_key IN (/*[*/:keys/*]*/);

-- name: delete_jobs(keys)
DELETE FROM sqllock_jobs WHERE job_key IN (/*[*/:keys/*]*/);

-- name: delete_open_runs(keys)
DELETE FROM sqllock_runs WHERE expire_time = 9223372036854775807 AND job_key IN (/*[*/:keys/*]*/);

-- name: existing_runs(keys)
SELECT run_key FROM sqllock_runs WHERE run_key IN (/*[*/:keys/*]*/);

-- name: delete_runs(keys)
DELETE FROM sqllock_runs WHERE run_key IN (/*[*/:keys/*]*/);

-- name: stored_of(keys)
SELECT job_key, kind, spec, arg, removed, pending, change_id, spec_time, return_time
FROM sqllock_schedules WHERE job_key IN (/*[*/:keys/*]*/);

-- name: store_schedule(key, kind, spec, arg, id)
INSERT INTO sqllock_schedules AS s (job_key, kind, spec, arg, removed, pending, change_id, spec_time, return_time)
VALUES (:key, :kind, :spec, coalesce(:arg, X''), 0, 1, :id, CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000, 0)
ON CONFLICT (job_key) DO UPDATE SET
    return_time = CASE WHEN s.removed = 1 THEN excluded.spec_time ELSE s.return_time END,
    spec_time   = CASE WHEN s.removed = 1 OR s.spec <> excluded.spec THEN excluded.spec_time ELSE s.spec_time END,
    kind = excluded.kind, spec = excluded.spec, arg = excluded.arg, removed = 0, pending = 1, change_id = excluded.change_id;

-- name: remove_added(key, id)
INSERT INTO sqllock_schedules (job_key, kind, spec, arg, removed, pending, change_id, spec_time, return_time)
SELECT job_key, X'', X'', X'', 1, 1, :id, 0, 0 FROM sqllock_jobs WHERE job_key = :key ON CONFLICT DO NOTHING;

-- name: mark_applied(keys, ids)
UPDATE sqllock_schedules SET pending = 0 WHERE job_key IN (/*[*/:keys/*]*/) AND change_id IN (/*[*/:ids/*]*/);

-- name: drop_removed(keys, ids)
DELETE FROM sqllock_schedules WHERE job_key IN (/*[*/:keys/*]*/) AND change_id IN (/*[*/:ids/*]*/);

-- name: latest_failures(after, before, offset, size)
-- The recursion reads one entry of the index for each job, and jumps over the rest.
WITH RECURSIVE failed (job_key) AS (
    SELECT :before
    UNION ALL
    SELECT (SELECT max(job_key) FROM sqllock_runs AS r WHERE outcome IN ('failed', 'timed_out', 'crashed', 'missed') AND r.job_key > :after AND r.job_key < failed.job_key)
    FROM failed WHERE job_key IS NOT NULL
), latest AS MATERIALIZED (
    SELECT job_key, (SELECT max(start_time) FROM sqllock_runs AS r WHERE outcome IN ('failed', 'timed_out', 'crashed', 'missed') AND r.job_key = failed.job_key) AS began
    FROM failed
    WHERE (SELECT coalesce(removed, 0) FROM sqllock_jobs AS j LEFT JOIN sqllock_schedules USING (job_key) WHERE j.job_key = failed.job_key) = 0
), page AS (
    SELECT job_key, began, EXISTS (SELECT 1 FROM sqllock_runs AS r WHERE outcome = 'succeeded' AND r.job_key = latest.job_key AND start_time >= began) AS recovered
    FROM latest ORDER BY recovered, began DESC, job_key LIMIT :size OFFSET :offset
)
SELECT r.job_key, tick, last_tick, on_demand, attempt, crashes, transactional,
       lock_name, owner, instance, start_time, end_time, outcome, error_text, recovered
FROM page CROSS JOIN sqllock_runs AS r ON outcome IN ('failed', 'timed_out', 'crashed', 'missed') AND r.job_key = page.job_key AND start_time = began;
