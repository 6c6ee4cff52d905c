-- The clock counts milliseconds, so an expiry is given one more.
-- Owners are unique, so a row whose key and owner are both listed is the one meant.

-- name: take(keys, owners, ttls, holder)
INSERT INTO sqllock_locks (lock_key, owner, holder, acquire_time, expire_time)
SELECT column1, column2, :holder, now, now + column3 + 1000
FROM (VALUES /*[*/(:keys, :owners, :ttls)/*]*/), (SELECT CAST(unixepoch('subsec') * 1000000 AS INTEGER) AS now)
WHERE true
ON CONFLICT (lock_key) DO UPDATE
SET owner = excluded.owner, holder = excluded.holder, acquire_time = excluded.acquire_time, expire_time = excluded.expire_time
WHERE expire_time <= excluded.acquire_time;

-- name: mark_shared(key, owner)
INSERT INTO sqllock_locks (lock_key, owner, holder, acquire_time, expire_time)
VALUES (:key, :owner, 'readers', CAST(unixepoch('subsec') * 1000000 AS INTEGER), 9223372036854775807)
ON CONFLICT (lock_key) DO UPDATE
SET owner = excluded.owner, holder = excluded.holder, acquire_time = excluded.acquire_time, expire_time = excluded.expire_time
WHERE expire_time <= excluded.acquire_time OR expire_time = excluded.expire_time;

-- name: renew(keys, owners, ttl)
UPDATE sqllock_locks SET expire_time = max(expire_time, CAST(unixepoch('subsec') * 1000000 AS INTEGER) + :ttl + 1000)
WHERE lock_key IN (/*[*/:keys/*]*/) AND owner IN (/*[*/:owners/*]*/)
  AND expire_time > CAST(unixepoch('subsec') * 1000000 AS INTEGER);

-- name: drop(keys, owners)
DELETE FROM sqllock_locks WHERE lock_key IN (/*[*/:keys/*]*/) AND owner IN (/*[*/:owners/*]*/)
RETURNING owner, NULL;

-- name: inspect(keys)
SELECT lock_key, owner, holder, acquire_time, expire_time, CAST(unixepoch('subsec') * 1000000 AS INTEGER)
FROM sqllock_locks WHERE lock_key IN (/*[*/:keys/*]*/);

-- name: held_in(key, owner, pooled)
SELECT TRUE FROM sqllock_locks WHERE lock_key = :key AND owner = :owner AND expire_time > CAST(unixepoch('subsec') * 1000000 AS INTEGER);

-- name: live_between(after, before)
SELECT lock_key, owner, holder, acquire_time, expire_time, now
FROM sqllock_locks, (SELECT CAST(unixepoch('subsec') * 1000000 AS INTEGER) AS now)
WHERE lock_key > :after AND lock_key < :before AND expire_time > now;

-- name: take_write_lock()
UPDATE sqllock_locks SET owner = owner WHERE false;

-- name: any_live(after, before)
SELECT EXISTS (SELECT 1 FROM sqllock_locks WHERE lock_key > :after AND lock_key < :before
               AND expire_time > CAST(unixepoch('subsec') * 1000000 AS INTEGER));

-- name: held_among(keys)
-- A readers' marker is left out, as there may be no reader behind it.
SELECT lock_key FROM sqllock_locks WHERE lock_key IN (/*[*/:keys/*]*/)
  AND expire_time > CAST(unixepoch('subsec') * 1000000 AS INTEGER) AND expire_time < 9223372036854775807;

-- name: advance(n)
-- The counter keeps up with the clock, so it rises even after a restore from backup.
INSERT INTO sqllock_counters (name, value)
VALUES ('token', CAST(unixepoch('subsec') * 1000000 AS INTEGER))
ON CONFLICT (name) DO UPDATE SET value = max(value + :n, excluded.value)
RETURNING value;

-- name: hand_over(key, owner, length)
UPDATE sqllock_locks SET owner = 'txlock', holder = 'txlock', acquire_time = CAST(unixepoch('subsec') * 1000000 AS INTEGER),
    expire_time = CAST(unixepoch('subsec') * 1000000 AS INTEGER) + :length
WHERE lock_key = :key AND owner = :owner;

-- name: drop_reservation(key)
UPDATE sqllock_locks SET expire_time = 0 WHERE lock_key = :key AND owner = 'txlock';
