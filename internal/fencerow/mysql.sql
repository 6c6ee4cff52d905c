-- A row's expiry rises with each write, and so serves as its version.

-- name: write(key)
-- A guard ends no session for a row without one, so a txlock's is in its owner.
INSERT INTO sqllock_fences (lock_key, owner, session_id, expire_time)
VALUES (:key, CONCAT('txlock ', CONNECTION_ID()), 0, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 60000000)
ON DUPLICATE KEY UPDATE owner = VALUES(owner), session_id = 0, expire_time = GREATEST(expire_time + 1, VALUES(expire_time));

-- name: write_labelled(key, owner, key_tag, owner_tag)
-- The owner and session let a successor find a transaction that is in its way.
INSERT INTO sqllock_fences (lock_key, owner, session_id, expire_time)
VALUES (:key, :owner, CONNECTION_ID(), TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 60000000)
ON DUPLICATE KEY UPDATE owner = VALUES(owner), session_id = VALUES(session_id), expire_time = GREATEST(expire_time + 1, VALUES(expire_time));

-- name: write_entering(entry, key)
INSERT INTO sqllock_fences (lock_key, owner, session_id, expire_time)
VALUES (:entry, 'txlock', 0, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 60000000),
       (:key, CONCAT('txlock ', CONNECTION_ID()), 0, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 60000000)
ON DUPLICATE KEY UPDATE owner = VALUES(owner), session_id = 0, expire_time = GREATEST(expire_time + 1, VALUES(expire_time));

-- name: claim_entering(entry, key)
INSERT INTO sqllock_fences (lock_key, owner, session_id, expire_time) VALUES (:entry, '', 0, 0), (:key, '', 0, 0)
ON DUPLICATE KEY UPDATE expire_time = expire_time;

-- name: claim(key)
INSERT INTO sqllock_fences (lock_key, owner, session_id, expire_time) VALUES (:key, '', 0, 0)
ON DUPLICATE KEY UPDATE expire_time = expire_time;

-- name: claim_labelled(key, owner, label)
-- The label is in the same statement, so that a holder cannot freeze without one.
INSERT INTO sqllock_fences (lock_key, owner, session_id, expire_time)
VALUES (:key, '', 0, 0), (:label, :owner, CONNECTION_ID(), TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 60000000)
ON DUPLICATE KEY UPDATE
    owner       = IF(VALUES(session_id) = 0, owner, VALUES(owner)),
    session_id  = IF(VALUES(session_id) = 0, session_id, VALUES(session_id)),
    expire_time = IF(VALUES(session_id) = 0, expire_time, GREATEST(expire_time + 1, VALUES(expire_time)));

-- name: compare(key)
-- A locking read gives the latest version, and a plain one the snapshot's. Zero is
-- a row that no holder has written. The last column is true only if the snapshot
-- is under 50 seconds old, as it has a counter that is.
SELECT (SELECT IF(owner IN ('', 'readers'), 0, expire_time) FROM sqllock_fences WHERE lock_key = :key LOCK IN SHARE MODE),
       COALESCE((SELECT expire_time FROM sqllock_fences WHERE lock_key = :key), 0),
       COALESCE((SELECT value > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) - 50000000
                 FROM sqllock_counters WHERE name = 'fences_marked'), TRUE);

-- name: reaped_since()
-- The lock keeps the reaper from deleting fence rows until the transaction ends.
SELECT NOT ((SELECT value FROM sqllock_counters WHERE name = 'fences_reaped' LOCK IN SHARE MODE)
        <=> (SELECT value FROM sqllock_counters WHERE name = 'fences_reaped'));

-- name: create(key)
INSERT IGNORE INTO sqllock_fences (lock_key, owner, session_id, expire_time)
SELECT CAST(:key AS BINARY), 'readers', 0, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 60000000 FROM DUAL
WHERE NOT EXISTS (SELECT 1 FROM sqllock_fences WHERE lock_key = :key);

-- name: share(key)
-- A duplicate takes a shared lock on the row that is there.
INSERT IGNORE INTO sqllock_fences (lock_key, owner, session_id, expire_time)
VALUES (:key, 'readers', 0, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 60000000);

-- name: writers(key, label, after, before)
SELECT owner, session_id, expire_time FROM sqllock_fences WHERE lock_key IN (:key, :label) OR (lock_key > :after AND lock_key < :before);

-- name: timeout_rolls_back()
SELECT @@innodb_rollback_on_timeout;

-- name: read_wait_limit()
SELECT @@innodb_lock_wait_timeout, @@innodb_rollback_on_timeout, NULL;

-- name: set_wait_limit(seconds)
SET innodb_lock_wait_timeout = :seconds;

-- name: versions(keys) divisible
SELECT lock_key, expire_time FROM sqllock_fences WHERE lock_key IN (/*[*/:keys/*]*/);

-- name: note_wait(row, life)
INSERT INTO sqllock_locks (lock_key, owner, holder, acquire_time, expire_time)
VALUES (:row, '', '', TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)), TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + :life)
ON DUPLICATE KEY UPDATE acquire_time = VALUES(acquire_time), expire_time = VALUES(expire_time);

-- name: session_host(session)
SELECT COALESCE((SELECT host FROM information_schema.processlist WHERE id = :session), ''), TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));
