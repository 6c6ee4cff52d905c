-- name: claim(key, hash, owner, state, keep, lock_id)
INSERT INTO sqllock_requests (request_key, payload_hash, owner, state, expire_time)
VALUES (:key, :hash, :owner, :state, CAST(unixepoch('subsec') * 1000000 AS INTEGER) + :keep)
ON CONFLICT (request_key) DO UPDATE
SET payload_hash = excluded.payload_hash, owner = excluded.owner, state = excluded.state, result = NULL, expire_time = excluded.expire_time
WHERE expire_time <= excluded.expire_time - :keep;

-- name: read(key)
SELECT payload_hash, owner, state, result FROM sqllock_requests
WHERE request_key = :key AND expire_time > CAST(unixepoch('subsec') * 1000000 AS INTEGER);

-- name: conclude(key, owner, state, result, keep)
UPDATE sqllock_requests
SET state = :state, result = :result, expire_time = CAST(unixepoch('subsec') * 1000000 AS INTEGER) + :keep
WHERE request_key = :key AND owner = :owner AND state <> 'done';
