-- name: claim(key, hash, owner, state, keep, lock_id)
-- The advisory lock turns away a duplicate that would wait for an uncommitted row.
-- An effect may follow at once, so the commit must reach the disk.
WITH clock AS MATERIALIZED (
    SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now,
           CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END
)
INSERT INTO sqllock_requests AS r (request_key, payload_hash, owner, state, expire_time)
SELECT :key::bytea, :hash::bytea, :owner::text, :state::text, now + :keep::bigint FROM clock
WHERE CASE WHEN (SELECT expire_time FROM sqllock_requests WHERE request_key = :key) > now THEN false
           ELSE pg_try_advisory_xact_lock(:lock_id::bigint) END
ON CONFLICT (request_key) DO UPDATE
SET payload_hash = excluded.payload_hash, owner = excluded.owner, state = excluded.state, result = NULL, expire_time = excluded.expire_time
WHERE r.expire_time <= excluded.expire_time - :keep;

-- name: read(key)
SELECT payload_hash, owner, state, result FROM sqllock_requests
WHERE request_key = :key AND expire_time > (extract(epoch FROM statement_timestamp()) * 1000000)::bigint;

-- name: conclude(key, owner, state, result, keep)
UPDATE sqllock_requests
SET state = :state, result = :result, expire_time = (extract(epoch FROM statement_timestamp()) * 1000000)::bigint + :keep::bigint
WHERE request_key = :key AND owner = :owner AND state <> 'done';
