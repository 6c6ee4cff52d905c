-- name: claim(key, hash, owner, state, keep, note, lock_id, tag, ttl)
INSERT INTO sqllock_requests (request_key, payload_hash, owner, state, result, expire_time)
VALUES (:key, :hash, :owner, :state, CAST(CAST(unixepoch('subsec') * 1000000 AS INTEGER) || ' ' || :note AS BLOB),
        CAST(unixepoch('subsec') * 1000000 AS INTEGER) + :keep)
ON CONFLICT (request_key) DO UPDATE
SET payload_hash = excluded.payload_hash, owner = excluded.owner, state = excluded.state, result = excluded.result, expire_time = excluded.expire_time
WHERE expire_time <= excluded.expire_time - :keep;

-- name: read(key)
SELECT payload_hash, owner, state, result FROM sqllock_requests
WHERE request_key = :key AND expire_time > CAST(unixepoch('subsec') * 1000000 AS INTEGER);

-- name: read_brief(key, large)
SELECT payload_hash, owner, state, CASE WHEN length(result) <= :large THEN result END, coalesce(length(result), 0) > :large FROM sqllock_requests
WHERE request_key = :key AND expire_time > CAST(unixepoch('subsec') * 1000000 AS INTEGER);

-- name: conclude(key, owner, result, keep)
UPDATE sqllock_requests
SET state = 'done', result = :result, expire_time = CAST(unixepoch('subsec') * 1000000 AS INTEGER) + :keep
WHERE request_key = :key AND owner = :owner AND state <> 'done';

-- name: abandon(key, owner, keep, extra, cause)
UPDATE sqllock_requests SET state = 'unknown', result = CAST(result || :cause AS BLOB),
    expire_time = max(expire_time - :extra, CAST(unixepoch('subsec') * 1000000 AS INTEGER) + :keep)
WHERE request_key = :key AND owner = :owner AND state = 'running';

-- name: settle(key, owner, result, keep)
UPDATE sqllock_requests
SET state = 'done', result = :result, expire_time = max(expire_time, CAST(unixepoch('subsec') * 1000000 AS INTEGER) + :keep)
WHERE request_key = :key AND owner = :owner AND state <> 'done';

-- name: unsettled()
SELECT request_key, result, owner, state, expire_time, now,
       state = 'running' AND EXISTS (SELECT 1 FROM sqllock_locks AS l WHERE l.expire_time > now
                                     AND l.lock_key = CAST('sqllock:request:' || lower(hex(request_key)) AS BLOB))
FROM sqllock_requests, (SELECT CAST(unixepoch('subsec') * 1000000 AS INTEGER) AS now)
WHERE state <> 'done' AND expire_time > now;
