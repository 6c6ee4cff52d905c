-- A statement's clock is read when it starts. That is later than the holder's
-- own count began, and it is never ahead of the true time after a wait.
-- Owners are unique, so a row whose key and owner are both listed is the one meant.

-- name: take(keys, owners, ttls, holder, first)
-- Each assignment turns on the old expiry, which is assigned last. The row count
-- cannot tell whether all were won. LAST_INSERT_ID does: the first row sets it,
-- and any row that another owner keeps clears it.
INSERT INTO sqllock_locks (lock_key, owner, holder, acquire_time, expire_time)
VALUES /*[*/(:keys, :owners, :holder,
    TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)),
    TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + :ttls + IF(:first, LAST_INSERT_ID(1) - 1, 0))/*]*/
ON DUPLICATE KEY UPDATE
    owner        = IF(expire_time <= VALUES(acquire_time), VALUES(owner), owner),
    holder       = IF(expire_time <= VALUES(acquire_time), VALUES(holder), holder),
    acquire_time = IF(expire_time <= VALUES(acquire_time), VALUES(acquire_time),
                      acquire_time + IF(owner = VALUES(owner), 0, LAST_INSERT_ID(0))),
    expire_time  = IF(expire_time <= VALUES(acquire_time), VALUES(expire_time), expire_time);

-- name: pass(key, owner, successor, ttl)
-- The successor is matched too, so that the statement is safe to repeat, even late.
UPDATE sqllock_locks
SET owner = :successor, acquire_time = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)),
    expire_time = GREATEST(expire_time, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + :ttl)
WHERE lock_key = :key AND owner IN (:owner, :successor) AND expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));

-- name: mark_shared(key, owner)
INSERT INTO sqllock_locks (lock_key, owner, holder, acquire_time, expire_time)
VALUES (:key, :owner, 'readers', TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)), 9223372036854775807)
ON DUPLICATE KEY UPDATE
    owner        = IF(expire_time <= VALUES(acquire_time) OR expire_time = VALUES(expire_time), VALUES(owner), owner),
    holder       = IF(expire_time <= VALUES(acquire_time), VALUES(holder), holder),
    acquire_time = IF(expire_time <= VALUES(acquire_time), VALUES(acquire_time), acquire_time),
    expire_time  = IF(expire_time <= VALUES(acquire_time), VALUES(expire_time), expire_time);

-- name: renew(keys, owners, ttl) divisible
UPDATE (SELECT DISTINCT lock_key FROM sqllock_locks FORCE INDEX (PRIMARY)
        WHERE lock_key IN (/*[*/:keys/*]*/) AND owner IN (/*[*/:owners/*]*/)
          AND expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))
        FOR UPDATE SKIP LOCKED) AS mine
STRAIGHT_JOIN sqllock_locks AS l FORCE INDEX (PRIMARY) ON l.lock_key = mine.lock_key
SET l.expire_time = GREATEST(l.expire_time, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + :ttl);

-- name: drop(keys, owners) divisible
-- The row stays for the reaper: inserting and deleting one key deadlocks InnoDB.
UPDATE (SELECT DISTINCT lock_key FROM sqllock_locks FORCE INDEX (PRIMARY)
        WHERE lock_key IN (/*[*/:keys/*]*/) AND owner IN (/*[*/:owners/*]*/) AND expire_time <> 0
        FOR UPDATE SKIP LOCKED) AS mine
STRAIGHT_JOIN sqllock_locks AS l FORCE INDEX (PRIMARY) ON l.lock_key = mine.lock_key
SET l.expire_time = 0;

-- name: inspect(keys) divisible
SELECT lock_key, owner, holder, acquire_time, expire_time, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))
FROM sqllock_locks FORCE INDEX (PRIMARY) WHERE lock_key IN (/*[*/:keys/*]*/);

-- name: held_in(key, owner, pooled)
SELECT TRUE FROM sqllock_locks
WHERE lock_key = :key AND owner = :owner AND expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));

-- name: live_between(after, before)
SELECT lock_key, owner, holder, acquire_time, expire_time, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))
FROM sqllock_locks
WHERE lock_key > :after AND lock_key < :before AND expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));

-- name: any_live(after, before)
SELECT EXISTS (SELECT 1 FROM sqllock_locks WHERE lock_key > :after AND lock_key < :before
               AND expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)));

-- name: held_among(keys) divisible
-- A readers' marker is left out, as there may be no reader behind it.
SELECT lock_key FROM sqllock_locks WHERE lock_key IN (/*[*/:keys/*]*/)
  AND expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) AND expire_time < 9223372036854775807;

-- name: erase(keys, owners) divisible
DELETE l FROM (SELECT DISTINCT lock_key FROM sqllock_locks FORCE INDEX (PRIMARY)
               WHERE lock_key IN (/*[*/:keys/*]*/) AND owner IN (/*[*/:owners/*]*/) FOR UPDATE SKIP LOCKED) AS mine
STRAIGHT_JOIN sqllock_locks AS l FORCE INDEX (PRIMARY) ON l.lock_key = mine.lock_key;

-- name: advance(n)
-- The counter keeps up with the clock, so it rises even after a restore from backup.
INSERT INTO sqllock_counters (name, value)
VALUES ('token', LAST_INSERT_ID(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))))
ON DUPLICATE KEY UPDATE value = LAST_INSERT_ID(GREATEST(value + :n, VALUES(value)));

-- name: hand_over(key, owner, length)
UPDATE sqllock_locks
SET owner = 'txlock', holder = 'txlock', acquire_time = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)),
    expire_time = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + :length
WHERE lock_key = :key AND owner = :owner;

-- name: reserve(key, length, longest)
-- It reports as take does. The last assignment sees the values that the others have set.
INSERT INTO sqllock_locks (lock_key, owner, holder, acquire_time, expire_time)
VALUES (:key, 'txlock', 'txlock', TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)),
    TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + :length + LAST_INSERT_ID(1) - 1)
ON DUPLICATE KEY UPDATE
    owner        = IF(expire_time <= VALUES(acquire_time), VALUES(owner), owner),
    holder       = IF(expire_time <= VALUES(acquire_time), VALUES(holder), holder),
    acquire_time = IF(expire_time <= VALUES(acquire_time), VALUES(acquire_time), acquire_time),
    expire_time  = IF(owner = 'txlock' AND acquire_time > VALUES(acquire_time) - :longest, VALUES(expire_time), expire_time + LAST_INSERT_ID(0));

-- name: lock_row(key)
-- It changes only a live row, and so counts two rows for that alone, whatever the
-- connection's flags. LAST_INSERT_ID is the caller's.
INSERT INTO sqllock_locks (lock_key, owner, holder, acquire_time, expire_time) VALUES (:key, '', '', 0, 0)
ON DUPLICATE KEY UPDATE acquire_time = acquire_time - (expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)));

-- name: end_reservation(key)
UPDATE sqllock_locks SET expire_time = 0, acquire_time = acquire_time - 1
WHERE lock_key = :key AND (owner = 'txlock' OR expire_time <= TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)));
