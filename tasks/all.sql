-- name: running_since(queue, twin, since)
SELECT task_key FROM sqllock_tasks WHERE queue = :queue AND state = 'running' AND due_time >= :since
UNION ALL
SELECT task_key FROM sqllock_tasks WHERE queue = :twin AND state = 'running' AND due_time >= :since;

-- name: next_queue(after, before)
SELECT queue FROM (SELECT queue FROM sqllock_tasks WHERE queue > :after AND queue < :before ORDER BY queue LIMIT 1) AS merged
UNION ALL
SELECT queue FROM (SELECT queue FROM sqllock_task_requests WHERE queue > :after AND queue < :before ORDER BY queue LIMIT 1) AS unmerged;

-- name: count_tasks(queue, now, size, settings)
-- Unmerged requests count once for each key that is not waiting already.
SELECT (SELECT count(*) FROM (SELECT 1 FROM sqllock_tasks WHERE queue = :queue AND state = 'waiting' AND due_time <= :now LIMIT :size) AS t),
       (SELECT count(*) FROM (SELECT 1 FROM sqllock_tasks WHERE queue = :queue AND state = 'waiting' AND due_time > :now LIMIT :size) AS t),
       (SELECT count(*) FROM (SELECT 1 FROM sqllock_tasks WHERE queue = :queue AND state = 'suspect' LIMIT :size) AS t),
       (SELECT count(*) FROM (SELECT 1 FROM sqllock_tasks WHERE queue = :queue AND state = 'running' LIMIT :size) AS t),
       (SELECT count(*) FROM (SELECT 1 FROM sqllock_tasks WHERE queue = :queue AND state = 'dead' LIMIT :size) AS t),
       coalesce((SELECT min(due_time) FROM sqllock_tasks WHERE queue = :queue AND state = 'waiting'), :now),
       count(CASE WHEN start_time <= :now THEN 1 END), count(CASE WHEN start_time > :now THEN 1 END),
       coalesce(sum(requests), 0), coalesce(min(start_time), :now),
       (SELECT count(*) FROM sqllock_tasks WHERE task_key = :settings AND expire_time = 9223372036854775807)
FROM (SELECT count(*) AS requests,
             CASE WHEN coalesce((SELECT state FROM sqllock_tasks WHERE task_key = r.task_key), '') NOT IN ('waiting', 'suspect')
                  THEN min(CASE WHEN action IN ('enqueue', 'ring') THEN start_time END) END AS start_time
      FROM (SELECT task_key, action, start_time FROM sqllock_task_requests WHERE queue = :queue ORDER BY id LIMIT :size) AS r
      GROUP BY task_key) AS requested;

-- name: list_tasks(queue, state, from, until, size, unmerged)
SELECT task_key FROM (SELECT task_key FROM sqllock_tasks WHERE queue = :queue AND state = :state AND due_time BETWEEN :from AND :until
                      ORDER BY due_time, task_key LIMIT :size) AS merged
UNION ALL
SELECT task_key FROM (SELECT task_key FROM sqllock_tasks WHERE queue = :queue AND state = 'suspect' ORDER BY due_time LIMIT :unmerged) AS suspects
UNION ALL
SELECT task_key FROM (SELECT task_key FROM sqllock_task_requests WHERE queue = :queue ORDER BY id LIMIT :unmerged) AS requested;

-- name: count_line(queue, now, size)
SELECT count(CASE WHEN start_time <= :now THEN 1 END), count(CASE WHEN start_time > :now THEN 1 END)
FROM (SELECT start_time FROM sqllock_task_requests WHERE queue = :queue LIMIT :size) AS line;

-- name: line_before(key, id)
SELECT id FROM sqllock_task_requests WHERE task_key = :key AND id < :id;

-- name: merged_keys(after, before, size)
SELECT task_key FROM sqllock_tasks WHERE task_key > :after AND task_key < :before ORDER BY task_key LIMIT :size;

-- name: requested_keys(after, before, size)
SELECT task_key FROM sqllock_task_requests WHERE task_key > :after AND task_key < :before ORDER BY task_key LIMIT :size;
