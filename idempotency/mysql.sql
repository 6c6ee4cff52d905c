-- name: claim(key, hash, owner, state, keep, note, lock_id, tag, ttl)
-- Each condition reads only the old expiry, which is assigned last.
-- LAST_INSERT_ID tells a win from a loss; the row count does not.
-- With a ttl, the owner gives the transaction's session and deadline, as frozen.go explains.
INSERT INTO sqllock_requests (request_key, payload_hash, owner, state, result, expire_time)
VALUES (:key, :hash,
        IF(:ttl = 0, :owner, CONCAT_WS('.', :owner, CONV(CONNECTION_ID(), 10, 36),
                                       CONV((TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + :ttl) DIV 100000, 10, 36))),
        :state, CONCAT(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)), ' ', CAST(:note AS BINARY)),
        LAST_INSERT_ID(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + :keep))
ON DUPLICATE KEY UPDATE
    payload_hash = IF(expire_time <= VALUES(expire_time) - :keep, VALUES(payload_hash), payload_hash),
    owner        = IF(expire_time <= VALUES(expire_time) - :keep, VALUES(owner), owner),
    state        = IF(expire_time <= VALUES(expire_time) - :keep, VALUES(state), state),
    result       = IF(expire_time <= VALUES(expire_time) - :keep, VALUES(result), result),
    expire_time  = IF(expire_time <= VALUES(expire_time) - :keep, VALUES(expire_time), expire_time + LAST_INSERT_ID(0));

-- name: read(key)
SELECT payload_hash, owner, state, result FROM sqllock_requests
WHERE request_key = :key AND expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));

-- name: read_brief(key, large)
SELECT payload_hash, owner, state, CASE WHEN LENGTH(result) <= :large THEN result END, COALESCE(LENGTH(result), 0) > :large FROM sqllock_requests
WHERE request_key = :key AND expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));

-- name: conclude(key, owner, result, keep)
UPDATE sqllock_requests
SET state = 'done', result = :result, expire_time = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + :keep
WHERE request_key = :key AND INSTR(owner, :owner) = 1 AND state <> 'done';

-- name: read_latest(key)
-- A plain read in the caller's transaction might see an old snapshot.
SELECT payload_hash, owner, state, result FROM sqllock_requests WHERE request_key = :key LOCK IN SHARE MODE;

-- name: present(keys)
SELECT request_key FROM sqllock_requests FORCE INDEX (PRIMARY)
WHERE request_key IN (/*[*/:keys/*]*/) AND expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));

-- name: abandon(key, owner, keep, extra, cause)
UPDATE sqllock_requests SET state = 'unknown', result = CONCAT(result, CAST(:cause AS BINARY)),
    expire_time = GREATEST(expire_time - CAST(:extra AS SIGNED), TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + CAST(:keep AS SIGNED))
WHERE request_key = :key AND owner = :owner AND state = 'running';

-- name: settle(key, owner, result, keep)
UPDATE sqllock_requests
SET state = 'done', result = :result, expire_time = GREATEST(expire_time, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + CAST(:keep AS SIGNED))
WHERE request_key = :key AND owner = :owner AND state <> 'done';

-- name: unsettled()
SELECT request_key, result, owner, state, expire_time, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)),
       state = 'running' AND EXISTS (SELECT 1 FROM sqllock_locks AS l WHERE l.expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))
                                     AND l.lock_key = CAST(CONCAT('sqllock:request:', LOWER(HEX(request_key))) AS BINARY))
FROM sqllock_requests
WHERE state IN ('running', 'unknown') AND expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));

-- name: labelled_owner(key)
SELECT owner, CAST(CONV(SUBSTRING_INDEX(SUBSTRING_INDEX(owner, '.', 2), '.', -1), 36, 10) AS SIGNED),
       CAST(CONV(SUBSTRING_INDEX(owner, '.', -1), 36, 10) AS SIGNED) < TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 100000
FROM sqllock_requests WHERE request_key = :key AND INSTR(owner, '.') > 0;

-- name: read_unlocked(key, large)
-- It fails on a row in someone's open transaction, which a plain read would not see.
SELECT payload_hash, owner, state, CASE WHEN LENGTH(result) <= :large THEN result END, COALESCE(LENGTH(result), 0) > :large FROM sqllock_requests
WHERE request_key = :key AND expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) FOR UPDATE NOWAIT;

-- name: finish_joined(key, owner, result, keep, lock_key, lock_owner)
UPDATE sqllock_requests AS r STRAIGHT_JOIN sqllock_locks AS l FORCE INDEX (PRIMARY) ON l.lock_key = :lock_key AND l.owner = :lock_owner
SET r.state = 'done', r.result = :result, r.expire_time = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + :keep, l.expire_time = 0
WHERE r.request_key = :key AND r.owner = :owner AND r.state = 'running';
