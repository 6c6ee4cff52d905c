-- name: insert(queues, keys, actions, afters, ats, terms, payloads, notify)
-- A repeated last row merges with itself.
INSERT INTO sqllock_task_requests (queue, task_key, action, request_time, start_time, terms, payload)
VALUES /*[*/(:queues, :keys, :actions, CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000,
             max(CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000 + :afters, :ats), :terms, :payloads)/*]*/;

-- name: heads(queues, request_ids, due_times, rewind)
-- For each queue: its first request, first waiting task, first suspect and first running task.
SELECT CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000, CONCAT_WS(',', /*[*/
    COALESCE((SELECT MIN(id) FROM sqllock_task_requests WHERE queue = :queues AND id >= :request_ids), -1),
    COALESCE((SELECT MIN(due_time) FROM sqllock_tasks WHERE queue = :queues AND state = 'waiting' AND due_time >= :due_times), -1),
    COALESCE((SELECT MIN(due_time) FROM sqllock_tasks WHERE queue = :queues AND state = 'suspect'), -1),
    CASE WHEN :rewind THEN COALESCE((SELECT MIN(due_time) FROM sqllock_tasks WHERE queue = :queues AND state = 'running'), -1) ELSE -1 END/*]*/);

-- name: candidates(queue, request_id, requests, due_time, tasks, suspects, overdue, twin, action)
SELECT 'clock', X'', CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000
UNION ALL
SELECT * FROM (SELECT 'request', task_key, id FROM sqllock_task_requests
               WHERE queue = :queue AND id >= :request_id ORDER BY id LIMIT :requests) AS requested
UNION ALL
SELECT * FROM (SELECT 'waiting', task_key, due_time FROM sqllock_tasks WHERE queue = :queue AND state = 'waiting'
                 AND due_time BETWEEN :due_time AND CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000 ORDER BY due_time, expire_time LIMIT :tasks) AS due
UNION ALL
SELECT * FROM (SELECT 'suspect', task_key, due_time FROM sqllock_tasks
               WHERE queue = :queue AND state = 'suspect' ORDER BY due_time LIMIT :suspects) AS suspects
UNION ALL
SELECT * FROM (SELECT 'overdue', task_key, 0 FROM sqllock_task_requests WHERE action IN ('enqueue', 'ring') AND queue = :queue
                 AND start_time <= CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000 ORDER BY start_time, id LIMIT :overdue) AS overdue
UNION ALL
SELECT * FROM (SELECT 'twin', task_key, 0 FROM sqllock_tasks WHERE queue = :twin AND state = 'running' LIMIT 1) AS twin;

-- name: read_states(keys)
SELECT task_key, state, due_time, holder, claim, attempt, memo, size FROM sqllock_tasks WHERE task_key IN (/*[*/:keys/*]*/);

-- name: read_requests(keys, size)
SELECT task_key, id, action, request_time, start_time, terms, COALESCE(LENGTH(payload), 0) FROM sqllock_task_requests
WHERE task_key IN (/*[*/:keys/*]*/) ORDER BY task_key, id LIMIT :size;

-- name: first_in_line(keys, after)
-- One SELECT for each key. The comma between repetitions follows task_key, and the last SELECT only ends the union.
SELECT task_key, /*[*/id, action, request_time, start_time, terms, size
FROM (SELECT task_key, id, action, request_time, start_time, terms, COALESCE(LENGTH(payload), 0) AS size
      FROM sqllock_task_requests WHERE task_key = :keys AND id > :after ORDER BY id LIMIT 1) AS head
UNION ALL
SELECT task_key/*]*/, id, action, request_time, start_time, terms, 0 FROM sqllock_task_requests WHERE 1 = 0;

-- name: read_payloads(keys)
SELECT task_key, payload FROM sqllock_tasks WHERE task_key IN (/*[*/:keys/*]*/);

-- name: save_states(queue, keys, states, times, expiries, holders, claims, attempts, memos, sizes, sources, source_queue)
-- A row keeps its payload unless source is a request's id, or size is zero.
INSERT INTO sqllock_tasks (task_key, queue, state, due_time, expire_time, holder, claim, attempt, memo, size, payload)
VALUES /*[*/(:keys, :queue, :states, :times, :expiries, COALESCE(:holders, X''), :claims, :attempts, :memos, :sizes,
             (SELECT r.payload FROM sqllock_task_requests AS r WHERE r.id = :sources))/*]*/
ON CONFLICT (task_key) DO UPDATE SET
    state = excluded.state, due_time = excluded.due_time, expire_time = excluded.expire_time, holder = excluded.holder,
    claim = excluded.claim, attempt = excluded.attempt, memo = excluded.memo, size = excluded.size,
    payload = CASE WHEN excluded.size > 0 THEN COALESCE(excluded.payload, sqllock_tasks.payload) END;

-- name: delete_states(keys)
DELETE FROM sqllock_tasks WHERE task_key IN (/*[*/:keys/*]*/);

-- name: delete_requests(queue, ids)
DELETE FROM sqllock_task_requests WHERE id IN (/*[*/:ids/*]*/);

-- name: orphans(queues)
SELECT queue, task_key, holder, claim, attempt, memo, CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000 - due_time
FROM sqllock_tasks AS t WHERE queue IN (/*[*/:queues/*]*/) AND state = 'running'
  AND COALESCE((SELECT expire_time FROM sqllock_locks WHERE lock_key = t.holder), 0) <= CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000;
