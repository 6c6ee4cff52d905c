-- name: advisory_held(key, id, name, session, noted)
SELECT EXISTS (SELECT FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND granted AND pid = :session::int
                                      AND (classid::bigint << 32 | objid::bigint) = :id::bigint);

-- name: anchor_held(key, id, name, session, noted)
-- pg_locks does not name the row. A transaction that began after the note holds another key.
SELECT EXISTS (SELECT FROM pg_locks WHERE relation = 'sqllock_anchors'::regclass AND mode = 'RowShareLock' AND pid = :session::int)
   AND NOT EXISTS (SELECT FROM pg_stat_activity WHERE pid = :session::int AND extract(epoch FROM xact_start) * 1000000 > :noted::bigint);

-- name: describe()
-- sqllock raises synchronous_commit for its own writes, but not for the application's.
SELECT 'Postgres', current_setting('server_version'),
       current_setting('fsync') = 'on' AND current_setting('synchronous_commit') <> 'off',
       format('fsync=%s synchronous_commit=%s', current_setting('fsync'), current_setting('synchronous_commit'));

-- name: denied_functions()
-- Ours, and the server's own that the strategies and the guard call.
SELECT format('GRANT EXECUTE ON FUNCTION %s TO %I', oid::regprocedure, current_user) FROM pg_proc
WHERE (proname LIKE 'sqllock%' AND pg_function_is_visible(oid)
       OR proname ~ '^pg_(try_)?advisory_' AND pronargs < 2
       OR proname IN ('pg_advisory_xact_lock_shared', 'pg_blocking_pids', 'pg_terminate_backend'))
  AND NOT has_function_privilege(oid, 'EXECUTE')
ORDER BY 1;

-- name: oldest_keys(from, before, now, reserved, namespaced, size)
SELECT lock_key, holder FROM sqllock_locks
WHERE lock_key >= :from AND lock_key < :before AND expire_time > :now AND expire_time < 9223372036854775807
  AND position(:reserved::bytea IN lock_key) <> 1 AND position(:namespaced::bytea IN lock_key) = 0
ORDER BY acquire_time LIMIT :size;

-- name: rows_in_ranges(from, before, now)
-- OFFSET keeps the planner from making it a join, which could scan the table for each range.
SELECT l.* FROM unnest(:from::bytea[], :before::bytea[]) AS wanted (low, high),
LATERAL (SELECT lock_key, owner, holder, acquire_time, expire_time FROM sqllock_locks
         WHERE lock_key >= low AND lock_key < high AND expire_time > :now ORDER BY lock_key OFFSET 0) AS l;

-- name: next_lock_namespace(after, separator)
SELECT lock_key FROM sqllock_locks WHERE lock_key > :after AND position(:separator::bytea IN lock_key) > 0 ORDER BY lock_key LIMIT 1;
