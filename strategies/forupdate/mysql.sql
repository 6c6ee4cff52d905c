-- MySQL alone reads /*!80000 ... */, and MariaDB alone /*M! ... */.

-- name: create(key)
-- The plain read comes first, since an insert would wait for the row's holder.
INSERT IGNORE INTO sqllock_anchors (lock_key, expire_time)
SELECT CAST(:key AS BINARY), TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 60000000 FROM DUAL
WHERE NOT EXISTS (SELECT 1 FROM sqllock_anchors WHERE lock_key = :key);

-- name: try(key)
SELECT TRUE FROM sqllock_anchors WHERE lock_key = :key FOR UPDATE SKIP LOCKED;

-- name: try_shared(key)
SELECT TRUE FROM sqllock_anchors WHERE lock_key = :key /*!80000 FOR SHARE */ /*M! LOCK IN SHARE MODE */ SKIP LOCKED;

-- name: wait(key, milliseconds)
SELECT TRUE FROM sqllock_anchors WHERE lock_key = :key FOR UPDATE;

-- name: wait_shared(key, milliseconds)
SELECT TRUE FROM sqllock_anchors WHERE lock_key = :key LOCK IN SHARE MODE;

-- name: why_skipped(key)
-- No row: it has been reaped. True: the reaper may be the one that has it locked.
SELECT expire_time <= now AND EXISTS (SELECT 1 FROM sqllock_counters WHERE name = 'reaping_anchors' AND value > now)
FROM sqllock_anchors, (SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) AS now) AS clock
WHERE lock_key = :key;

-- name: find_free(keys)
SELECT (SELECT lock_key FROM sqllock_anchors FORCE INDEX (PRIMARY) WHERE lock_key IN (/*[*/:keys/*]*/) LIMIT 1 FOR UPDATE SKIP LOCKED),
       (SELECT count(*) FROM sqllock_anchors WHERE lock_key IN (/*[*/:keys/*]*/));

-- name: existing(keys) divisible
SELECT lock_key FROM sqllock_anchors WHERE lock_key IN (/*[*/:keys/*]*/);

-- name: take_mark(name)
-- The name is random, so nobody else has it.
DO GET_LOCK(:name, 0);

-- name: drop_mark(name)
DO RELEASE_LOCK(:name);
