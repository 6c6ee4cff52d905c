-- name: insert(queues, keys, actions, afters, ats, terms, payloads, notify)
-- A repeated last row merges with itself.
INSERT INTO sqllock_task_requests (queue, task_key, action, request_time, start_time, terms, payload)
VALUES /*[*/(:queues, :keys, :actions, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)),
             GREATEST(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + CAST(:afters AS SIGNED), CAST(:ats AS SIGNED)), :terms, :payloads)/*]*/;

-- name: lock_queue(queue, id)
-- The lock is a row that belongs to no queue, and is reaped after an hour without use.
INSERT INTO sqllock_tasks (task_key, queue, state, due_time, expire_time, holder, claim, attempt, memo, size)
VALUES (:queue, '', 'lock', 0, (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 3600000000 + 2) * 3600000000, '', 0, 0, '', 0)
ON DUPLICATE KEY UPDATE expire_time = VALUES(expire_time);

-- name: heads(queues, request_ids, due_times, rewind)
-- For each queue: its first request, first waiting task, first suspect and first running task.
SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)), CONCAT_WS(',', /*[*/
    COALESCE((SELECT MIN(id) FROM sqllock_task_requests WHERE queue = :queues AND id >= :request_ids), -1),
    COALESCE((SELECT MIN(due_time) FROM sqllock_tasks WHERE queue = :queues AND state = 'waiting' AND due_time >= :due_times), -1),
    COALESCE((SELECT MIN(due_time) FROM sqllock_tasks WHERE queue = :queues AND state = 'suspect'), -1),
    CASE WHEN :rewind THEN COALESCE((SELECT MIN(due_time) FROM sqllock_tasks WHERE queue = :queues AND state = 'running'), -1) ELSE -1 END/*]*/);

-- name: candidates(queue, request_id, requests, due_time, tasks, suspects, overdue, twin, action)
SELECT 'clock', X'', TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))
UNION ALL
SELECT * FROM (SELECT 'request', task_key, id FROM sqllock_task_requests FORCE INDEX (sqllock_task_requests_queue)
               WHERE queue = :queue AND id >= :request_id ORDER BY id LIMIT :requests) AS requested
UNION ALL
SELECT * FROM (SELECT 'waiting', task_key, due_time FROM sqllock_tasks FORCE INDEX (queue) WHERE queue = :queue AND state = 'waiting'
                 AND due_time BETWEEN :due_time AND TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) ORDER BY due_time, expire_time LIMIT :tasks) AS due
UNION ALL
SELECT * FROM (SELECT 'suspect', task_key, due_time FROM sqllock_tasks FORCE INDEX (sqllock_tasks_due)
               WHERE queue = :queue AND state = 'suspect' ORDER BY due_time LIMIT :suspects) AS suspects
UNION ALL
SELECT * FROM (SELECT 'overdue', task_key, 0 FROM sqllock_task_requests FORCE INDEX (action) WHERE action = :action AND queue = :queue
                 AND start_time <= TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) ORDER BY start_time, id LIMIT :overdue) AS overdue
UNION ALL
SELECT * FROM (SELECT 'twin', task_key, 0 FROM sqllock_tasks FORCE INDEX (sqllock_tasks_due) WHERE queue = :twin AND state = 'running' LIMIT 1) AS twin;

-- name: lock_states(keys) divisible
SELECT 1 FROM sqllock_tasks FORCE INDEX (PRIMARY) WHERE task_key IN (/*[*/:keys/*]*/) FOR UPDATE;

-- name: read_states(keys) divisible
SELECT task_key, state, due_time, holder, claim, attempt, memo, size FROM sqllock_tasks FORCE INDEX (PRIMARY) WHERE task_key IN (/*[*/:keys/*]*/);

-- name: read_requests(keys, size)
SELECT task_key, id, action, request_time, start_time, terms, COALESCE(LENGTH(payload), 0) FROM sqllock_task_requests FORCE INDEX (sqllock_task_requests_key)
WHERE task_key IN (/*[*/:keys/*]*/) ORDER BY task_key, id LIMIT :size;

-- name: first_in_line(keys, after) divisible
-- One SELECT for each key. The comma between repetitions follows task_key, and the last SELECT only ends the union.
SELECT task_key, /*[*/id, action, request_time, start_time, terms, size
FROM (SELECT task_key, id, action, request_time, start_time, terms, COALESCE(LENGTH(payload), 0) AS size
      FROM sqllock_task_requests FORCE INDEX (sqllock_task_requests_key) WHERE task_key = :keys AND id > :after ORDER BY id LIMIT 1) AS head
UNION ALL
SELECT task_key/*]*/, id, action, request_time, start_time, terms, 0 FROM sqllock_task_requests WHERE 1 = 0;

-- name: read_payloads(keys) divisible
SELECT task_key, payload FROM sqllock_tasks FORCE INDEX (PRIMARY) WHERE task_key IN (/*[*/:keys/*]*/);

-- name: save_states(queue, keys, states, times, expiries, holders, claims, attempts, memos, sizes, sources, source_queue) divisible
-- A row keeps its payload unless source is a request's id, or size is zero.
INSERT INTO sqllock_tasks (task_key, queue, state, due_time, expire_time, holder, claim, attempt, memo, size, payload)
VALUES /*[*/(:keys, :queue, :states, :times, :expiries, :holders, :claims, :attempts, :memos, :sizes,
             (SELECT r.payload FROM sqllock_task_requests AS r WHERE r.id = :sources))/*]*/
ON DUPLICATE KEY UPDATE
    state = VALUES(state), due_time = VALUES(due_time), expire_time = VALUES(expire_time), holder = VALUES(holder),
    claim = VALUES(claim), attempt = VALUES(attempt), memo = VALUES(memo), size = VALUES(size),
    payload = CASE WHEN VALUES(size) > 0 THEN COALESCE(VALUES(payload), sqllock_tasks.payload) END;

-- name: delete_states(keys) divisible
-- With IN, the server scans when most rows match, and waits for those that other kinds have locked.
DELETE t FROM JSON_TABLE(JSON_ARRAY(/*[*/HEX(:keys)/*]*/), '$[*]' COLUMNS (hex_key VARCHAR(5000) CHARACTER SET ascii PATH '$')) AS gone
STRAIGHT_JOIN sqllock_tasks AS t FORCE INDEX (PRIMARY) ON t.task_key = UNHEX(gone.hex_key);

-- name: delete_requests(queue, ids)
-- With IN, the server scans when most rows match, and waits for requests that have yet to commit.
DELETE r FROM JSON_TABLE(JSON_ARRAY(/*[*/:ids/*]*/), '$[*]' COLUMNS (id BIGINT PATH '$')) AS merged
STRAIGHT_JOIN sqllock_task_requests AS r FORCE INDEX (PRIMARY) ON r.id = merged.id;

-- name: orphans(queues) divisible
SELECT queue, task_key, holder, claim, attempt, memo, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) - due_time
FROM sqllock_tasks AS t FORCE INDEX (sqllock_tasks_due) WHERE queue IN (/*[*/:queues/*]*/) AND state = 'running'
  AND COALESCE((SELECT expire_time FROM sqllock_locks WHERE lock_key = t.holder), 0) <= TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));
