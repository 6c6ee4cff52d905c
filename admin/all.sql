-- name: evict(key, owner, evicted)
UPDATE sqllock_locks SET owner = :evicted WHERE lock_key = :key AND owner = :owner;

-- name: rights()
-- Run one by one for each table and its key column. None changes anything.
INSERT INTO @table SELECT * FROM @table WHERE 1 = 0;
UPDATE @table SET @key = @key WHERE 1 = 0;
DELETE FROM @table WHERE 1 = 0;

-- name: keys_from(from, before, now, size)
SELECT lock_key, holder FROM sqllock_locks
WHERE lock_key >= :from AND lock_key < :before AND expire_time > :now
ORDER BY lock_key LIMIT :size;

-- name: oldest_keys(from, before, now, reserved, namespaced, size)
SELECT lock_key, holder FROM sqllock_locks
WHERE lock_key >= :from AND lock_key < :before AND expire_time > :now AND expire_time < 9223372036854775807
  AND instr(lock_key, :reserved) <> 1 AND instr(lock_key, :namespaced) = 0
ORDER BY acquire_time LIMIT :size;

-- name: rows_in_ranges(from, before, now)
-- One SELECT for each range. The comma between repetitions follows lock_key, and the last SELECT only ends the union.
SELECT lock_key, /*[*/owner, holder, acquire_time, expire_time FROM sqllock_locks WHERE lock_key >= :from AND lock_key < :before AND expire_time > :now
UNION ALL
SELECT lock_key/*]*/, owner, holder, acquire_time, expire_time FROM sqllock_locks WHERE 1 = 0;

-- name: next_lock_namespace(after, separator)
SELECT lock_key FROM sqllock_locks WHERE lock_key > :after AND instr(lock_key, :separator) > 0 ORDER BY lock_key LIMIT 1;

-- name: next_work_namespace(after)
SELECT job_key FROM (SELECT job_key FROM sqllock_jobs WHERE job_key > :after ORDER BY job_key LIMIT 1) AS jobs
UNION ALL
SELECT queue FROM (SELECT queue FROM sqllock_tasks WHERE queue > :after ORDER BY queue LIMIT 1) AS merged
UNION ALL
SELECT queue FROM (SELECT queue FROM sqllock_task_requests WHERE queue > :after ORDER BY queue LIMIT 1) AS unmerged;
