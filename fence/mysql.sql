-- name: write(key, owner, key_tag, owner_tag)
-- The owner and session let a successor find a transaction that is in its way.
INSERT INTO sqllock_fences (lock_key, owner, session_id, expire_time)
VALUES (:key, :owner, CONNECTION_ID(), TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 60000000)
ON DUPLICATE KEY UPDATE owner = VALUES(owner), session_id = VALUES(session_id), expire_time = VALUES(expire_time);

-- name: create(key)
INSERT IGNORE INTO sqllock_fences (lock_key, owner, session_id, expire_time)
SELECT CAST(:key AS BINARY), 'readers', 0, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 60000000 FROM DUAL
WHERE NOT EXISTS (SELECT 1 FROM sqllock_fences WHERE lock_key = :key);

-- name: share(key)
-- A duplicate takes a shared lock on the row that is there.
INSERT IGNORE INTO sqllock_fences (lock_key, owner, session_id, expire_time)
VALUES (:key, 'readers', 0, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 60000000);

-- name: writers(key, after, before)
SELECT owner, session_id, expire_time FROM sqllock_fences WHERE lock_key = :key OR (lock_key > :after AND lock_key < :before);
