-- name: insert(queues, keys, actions, afters, ats, terms, payloads, notify)
-- The ids follow the order of the lists. It returns the id of its transaction.
WITH inserted AS (
    INSERT INTO sqllock_task_requests (queue, task_key, action, request_time, start_time, terms, payload)
    SELECT r.queue, r.task_key, r.action, now, greatest(now + r.after, r.at), r.terms, r.payload
    FROM (SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now OFFSET 0) AS clock,
         unnest(:queues::bytea[], :keys::bytea[], :actions::text[], :afters::bigint[], :ats::bigint[], :terms::bytea[], :payloads::bytea[])
             AS r (queue, task_key, action, after, at, terms, payload)
)
SELECT pg_current_xact_id()::text::bigint WHERE CASE WHEN :notify::boolean THEN pg_notify('sqllock tasks', '') IS NOT NULL ELSE true END;

-- name: insert_one(queue, key, action, after, at, terms, payload, notify)
INSERT INTO sqllock_task_requests (queue, task_key, action, request_time, start_time, terms, payload)
SELECT :queue::bytea, :key::bytea, :action::text, now, greatest(now + :after::bigint, :at::bigint), :terms::bytea, :payload::bytea
FROM (SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now,
             CASE WHEN :notify::boolean THEN pg_notify('sqllock tasks', '') END OFFSET 0) AS clock
RETURNING pg_current_xact_id()::text::bigint;

-- name: notify_ended(transactions)
-- It writes nothing, so its commit does not wait for the disk.
SELECT id FROM unnest(:transactions::bigint[]) AS id
WHERE CASE WHEN pg_xact_status(id::text::xid8) = 'in progress' THEN false ELSE pg_notify('sqllock tasks', '') IS NOT NULL END;

-- name: listen()
LISTEN "sqllock tasks";

-- name: lock_queue(queue, id)
-- No idle limit ends a session whose client has frozen in the middle of a result. The TCP limit does.
SELECT pg_advisory_xact_lock(:id::bigint)
FROM (SELECT set_config('lock_timeout', '1000', true), set_config('tcp_user_timeout', '10000', true) OFFSET 0) AS limits;

-- name: heads(queues, request_ids, due_times, rewind)
-- For each queue: its first request, first waiting task, first suspect and first running task.
SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint,
       string_agg(concat_ws(',',
           coalesce((SELECT id FROM sqllock_task_requests WHERE queue = k.queue AND id >= k.id ORDER BY id LIMIT 1), -1),
           coalesce((SELECT due_time FROM sqllock_tasks WHERE queue = k.queue AND state = 'waiting' AND due_time >= k.due ORDER BY due_time LIMIT 1), -1),
           coalesce((SELECT due_time FROM sqllock_tasks WHERE queue = k.queue AND state = 'suspect' ORDER BY due_time LIMIT 1), -1),
           coalesce((SELECT due_time FROM sqllock_tasks WHERE queue = k.queue AND state = 'running' AND :rewind::boolean ORDER BY due_time LIMIT 1), -1)),
           ',' ORDER BY k.place)
FROM unnest(:queues::bytea[], :request_ids::bigint[], :due_times::bigint[]) WITH ORDINALITY AS k (queue, id, due, place);

-- name: candidates(queue, request_id, requests, due_time, tasks, suspects, overdue, twin, action)
SELECT 'clock', ''::bytea, (extract(epoch FROM statement_timestamp()) * 1000000)::bigint
UNION ALL
(SELECT 'request', task_key, id FROM sqllock_task_requests WHERE queue = :queue::bytea AND id >= :request_id::bigint ORDER BY id LIMIT :requests::bigint)
UNION ALL
(SELECT 'waiting', task_key, due_time FROM sqllock_tasks WHERE queue = :queue AND state = 'waiting'
   AND due_time BETWEEN :due_time::bigint AND (extract(epoch FROM statement_timestamp()) * 1000000)::bigint ORDER BY due_time, expire_time LIMIT :tasks::bigint)
UNION ALL
(SELECT 'suspect', task_key, due_time FROM sqllock_tasks WHERE queue = :queue AND state = 'suspect' ORDER BY due_time LIMIT :suspects::bigint)
UNION ALL
(SELECT 'overdue', task_key, 0 FROM sqllock_task_requests WHERE queue = :queue AND action IN ('enqueue', 'ring')
   AND start_time <= (extract(epoch FROM statement_timestamp()) * 1000000)::bigint ORDER BY start_time, id LIMIT :overdue::bigint)
UNION ALL
(SELECT 'twin', task_key, 0 FROM sqllock_tasks WHERE queue = :twin::bytea AND state = 'running' ORDER BY due_time DESC LIMIT 1);

-- name: lock_states(keys)
SELECT FROM sqllock_tasks WHERE task_key = ANY (:keys::bytea[]) FOR UPDATE;

-- name: read_states(keys)
SELECT task_key, state, due_time, holder, claim, attempt, memo, size FROM sqllock_tasks WHERE task_key = ANY (:keys::bytea[]);

-- name: read_requests(keys, size)
-- The order is spelled as in the index.
SELECT task_key, id, action, request_time, start_time, terms, length(payload)::bigint FROM sqllock_task_requests
WHERE task_key = ANY (:keys::bytea[]) ORDER BY task_key, id + 0 LIMIT :size::bigint;

-- name: first_in_line(keys, after)
SELECT r.* FROM unnest(:keys::bytea[], :after::bigint[]) AS wanted (line, after), LATERAL (
    SELECT task_key, id, action, request_time, start_time, terms, length(payload)::bigint FROM sqllock_task_requests
    WHERE task_key = line AND id + 0 > after ORDER BY id + 0 LIMIT 1) AS r;

-- name: read_payloads(keys)
SELECT task_key, payload FROM sqllock_tasks WHERE task_key = ANY (:keys::bytea[]);

-- name: save_states(queue, keys, states, times, expiries, holders, claims, attempts, memos, sizes, sources, source_queue)
-- A row keeps its payload unless source is a request's id, or size is zero.
INSERT INTO sqllock_tasks AS t (task_key, queue, state, due_time, expire_time, holder, claim, attempt, memo, size, payload)
SELECT s.task_key, :queue::bytea, s.state, s.due_time, s.expire_time, s.holder, s.claim, s.attempt, s.memo, s.size,
       CASE WHEN s.source > 0 THEN (SELECT payload FROM sqllock_task_requests WHERE queue = :source_queue::bytea AND id = s.source) END
FROM unnest(:keys::bytea[], :states::text[], :times::bigint[], :expiries::bigint[], :holders::bytea[], :claims::bigint[],
            :attempts::bigint[], :memos::bytea[], :sizes::bigint[], :sources::bigint[])
    AS s (task_key, state, due_time, expire_time, holder, claim, attempt, memo, size, source)
ON CONFLICT (task_key) DO UPDATE
SET state = excluded.state, due_time = excluded.due_time, expire_time = excluded.expire_time, holder = excluded.holder,
    claim = excluded.claim, attempt = excluded.attempt, memo = excluded.memo, size = excluded.size,
    payload = CASE WHEN excluded.size > 0 THEN coalesce(excluded.payload, t.payload) END;

-- name: delete_states(keys)
DELETE FROM sqllock_tasks WHERE task_key = ANY (:keys::bytea[]);

-- name: delete_requests(queue, ids)
DELETE FROM sqllock_task_requests WHERE queue = :queue::bytea AND id = ANY (:ids::bigint[]);

-- name: orphans(queues)
SELECT queue, task_key, holder, claim, attempt, memo, now - due_time
FROM sqllock_tasks AS t, (SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now) AS clock
WHERE queue = ANY (:queues::bytea[]) AND state = 'running'
  AND coalesce((SELECT expire_time FROM sqllock_locks WHERE lock_key = t.holder), 0) <= now;

-- name: line_before(key, id)
SELECT id FROM sqllock_task_requests WHERE task_key = :key::bytea AND id + 0 < :id::bigint;
