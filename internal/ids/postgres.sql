-- An id is in use while its request is stored, and then in its task's expiry, above 2^62.

-- name: behind()
-- The rows are read before the sequence, so that a new one cannot seem ahead of it.
SELECT CASE WHEN highest IS NOT NULL AND has_sequence_privilege(name, 'SELECT, USAGE')
            THEN highest > coalesce(pg_sequence_last_value(name), 0) ELSE false END
FROM (SELECT greatest((SELECT max(id) FROM sqllock_task_requests),
                      (SELECT max(expire_time) - 4611686018427387904 FROM sqllock_tasks WHERE expire_time > 4611686018427387904 AND expire_time < 9223372036854775807)) AS highest,
             pg_get_serial_sequence('sqllock_task_requests'::regclass::text, 'id')::regclass AS name) AS ids;

-- name: lock_table()
LOCK TABLE sqllock_task_requests;

-- name: mend()
-- Requests that were made since the move have low ids and late times. They go behind the others.
WITH ids AS (
    SELECT highest, name, coalesce(pg_sequence_last_value(name), 0) AS drawn
    FROM (SELECT greatest((SELECT max(id) FROM sqllock_task_requests),
                          (SELECT max(expire_time) - 4611686018427387904 FROM sqllock_tasks WHERE expire_time > 4611686018427387904 AND expire_time < 9223372036854775807)) AS highest,
                 pg_get_serial_sequence('sqllock_task_requests'::regclass::text, 'id')::regclass AS name) AS found
), moved AS (
    UPDATE sqllock_task_requests SET id = id + highest FROM ids
    WHERE highest > drawn AND id <= drawn AND request_time > (SELECT coalesce(max(request_time), 0) FROM sqllock_task_requests WHERE id > drawn)
)
SELECT setval(name, highest + drawn) FROM ids WHERE highest > drawn;
