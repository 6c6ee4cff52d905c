-- name: claim(key, hash, owner, state, keep, lock_id)
-- Each condition reads only the old expiry, which is assigned last.
-- LAST_INSERT_ID tells a win from a loss; the row count does not.
INSERT INTO sqllock_requests (request_key, payload_hash, owner, state, expire_time)
VALUES (:key, :hash, :owner, :state, LAST_INSERT_ID(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + :keep))
ON DUPLICATE KEY UPDATE
    payload_hash = IF(expire_time <= VALUES(expire_time) - :keep, VALUES(payload_hash), payload_hash),
    owner        = IF(expire_time <= VALUES(expire_time) - :keep, VALUES(owner), owner),
    state        = IF(expire_time <= VALUES(expire_time) - :keep, VALUES(state), state),
    result       = IF(expire_time <= VALUES(expire_time) - :keep, NULL, result),
    expire_time  = IF(expire_time <= VALUES(expire_time) - :keep, VALUES(expire_time), expire_time + LAST_INSERT_ID(0));

-- name: read(key)
SELECT payload_hash, owner, state, result FROM sqllock_requests
WHERE request_key = :key AND expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));

-- name: conclude(key, owner, state, result, keep)
UPDATE sqllock_requests
SET state = :state, result = :result, expire_time = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + :keep
WHERE request_key = :key AND owner = :owner AND state <> 'done';

-- name: read_latest(key)
-- A plain read in the caller's transaction might see an old snapshot.
SELECT payload_hash, owner, state, result FROM sqllock_requests WHERE request_key = :key LOCK IN SHARE MODE;

-- name: present(keys)
SELECT request_key FROM sqllock_requests FORCE INDEX (PRIMARY)
WHERE request_key IN (/*[*/:keys/*]*/) AND expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));
