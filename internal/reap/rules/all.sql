-- These rules have the form that package reaping describes, and run after those. A
-- statement that has the name of one there replaces it.

-- name: expired_troubles(after, now, size)
SELECT trouble_key FROM sqllock_troubles WHERE trouble_key > :after AND expire_time <= :now ORDER BY trouble_key LIMIT :size;

-- name: delete_troubles(keys, now)
DELETE FROM sqllock_troubles WHERE trouble_key IN (/*[*/:keys/*]*/) AND expire_time <= :now;

-- name: expired_tasks(after, now, size)
-- A request that has yet to be merged may have come while Once held its key back.
SELECT task_key FROM sqllock_tasks AS t WHERE expire_time <= :now AND expire_time < 9223372036854775807
  AND (SELECT 1 FROM sqllock_task_requests AS r WHERE r.task_key = t.task_key LIMIT 1) IS NULL ORDER BY expire_time LIMIT :size;

-- name: expired_rates(after, now, size)
SELECT rate_key FROM sqllock_rates WHERE rate_key > :after AND paid_until / 1000 < :now ORDER BY rate_key LIMIT :size;

-- name: delete_rates(keys, now)
DELETE FROM sqllock_rates WHERE rate_key IN (/*[*/:keys/*]*/) AND paid_until / 1000 < :now;
