-- name: behind()
-- The rows are read before the sequence, so that a new one cannot seem ahead of it.
SELECT CASE WHEN highest IS NOT NULL AND has_sequence_privilege(name, 'SELECT, USAGE')
            THEN highest > coalesce(pg_sequence_last_value(name), 0) ELSE false END
FROM (SELECT max(id) AS highest, pg_get_serial_sequence(min(tableoid)::regclass::text, 'id')::regclass AS name FROM sqllock_task_requests) AS ids;

-- name: lock_table()
LOCK TABLE sqllock_task_requests;

-- name: mend()
-- Requests that were made since the move have low ids and late times. They go behind the others.
WITH ids AS (
    SELECT highest, name, coalesce(pg_sequence_last_value(name), 0) AS drawn
    FROM (SELECT max(id) AS highest, pg_get_serial_sequence(min(tableoid)::regclass::text, 'id')::regclass AS name FROM sqllock_task_requests) AS found
), moved AS (
    UPDATE sqllock_task_requests SET id = id + highest FROM ids
    WHERE id <= drawn AND request_time > (SELECT max(request_time) FROM sqllock_task_requests WHERE id > drawn)
)
SELECT setval(name, highest + drawn) FROM ids WHERE highest > drawn;
