-- A statement's clock is read when it starts. That is later than the holder's
-- own count began, and it is never ahead of the true time after a wait.

-- name: take(keys, owners, ttls, holder)
-- Live rows are filtered out first, as a losing upsert is expensive. Sorting
-- keeps two batches from deadlocking.
WITH clock AS MATERIALIZED (
    SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now,
           set_config('lock_timeout', '100', true),
           CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END
)
INSERT INTO sqllock_locks AS l (lock_key, owner, holder, acquire_time, expire_time)
SELECT r.lock_key, r.owner, :holder::text, now, now + r.ttl
FROM clock, unnest(:keys::bytea[], :owners::text[], :ttls::bigint[]) AS r (lock_key, owner, ttl)
WHERE coalesce((SELECT expire_time FROM sqllock_locks WHERE lock_key = r.lock_key), 0) <= now
ORDER BY r.lock_key
ON CONFLICT (lock_key) DO UPDATE
SET owner = excluded.owner, holder = excluded.holder, acquire_time = excluded.acquire_time, expire_time = excluded.expire_time
WHERE l.expire_time <= excluded.acquire_time;

-- name: take_one(key, owner, ttl, holder)
INSERT INTO sqllock_locks AS l (lock_key, owner, holder, acquire_time, expire_time)
SELECT :key::bytea, :owner::text, :holder::text, now, now + :ttl::bigint
FROM (SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now,
             set_config('lock_timeout', '100', true),
             CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END) AS clock
WHERE coalesce((SELECT expire_time FROM sqllock_locks WHERE lock_key = :key), 0) <= now
ON CONFLICT (lock_key) DO UPDATE
SET owner = excluded.owner, holder = excluded.holder, acquire_time = excluded.acquire_time, expire_time = excluded.expire_time
WHERE l.expire_time <= excluded.acquire_time;

-- name: pass(key, owner, successor, ttl)
-- The successor is matched too, so that the statement is safe to repeat, even late.
UPDATE sqllock_locks SET owner = :successor::text, acquire_time = now, expire_time = greatest(expire_time, now + :ttl::bigint)
FROM (SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now,
             set_config('lock_timeout', '100', true),
             CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END) AS clock
WHERE lock_key = :key::bytea AND owner IN (:owner::text, :successor) AND expire_time > now;

-- name: mark_shared(key, owner)
WITH clock AS MATERIALIZED (
    SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now,
           set_config('lock_timeout', '100', true),
           CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END
)
INSERT INTO sqllock_locks AS l (lock_key, owner, holder, acquire_time, expire_time)
SELECT :key::bytea, :owner::text, 'readers', now, 9223372036854775807 FROM clock
ON CONFLICT (lock_key) DO UPDATE
SET owner = excluded.owner, holder = excluded.holder, acquire_time = excluded.acquire_time, expire_time = excluded.expire_time
WHERE l.expire_time <= excluded.acquire_time OR l.expire_time = excluded.expire_time;

-- name: renew(keys, owners, ttl)
WITH clock AS MATERIALIZED (
    SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now,
           CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END
)
UPDATE sqllock_locks SET expire_time = greatest(expire_time, (SELECT now FROM clock) + :ttl::bigint)
WHERE lock_key = ANY (ARRAY(
    SELECT mine.lock_key
    FROM unnest(:keys::bytea[], :owners::text[]) AS r (lock_key, owner),
    LATERAL (SELECT lock_key FROM sqllock_locks
             WHERE lock_key = r.lock_key AND owner = r.owner AND expire_time > (SELECT now FROM clock)
             FOR UPDATE SKIP LOCKED) AS mine));

-- name: drop(keys, owners)
-- It need not wait for the disk: the next grant's commit flushes it, and one
-- that a crash undoes only lasts out its TTL.
DELETE FROM sqllock_locks
WHERE lock_key = ANY (ARRAY(
    SELECT mine.lock_key
    FROM unnest(:keys::bytea[], :owners::text[]) AS r (lock_key, owner),
    LATERAL (SELECT lock_key FROM sqllock_locks WHERE lock_key = r.lock_key AND owner = r.owner FOR UPDATE SKIP LOCKED) AS mine))
RETURNING owner, (SELECT set_config('synchronous_commit', 'off', true));

-- name: drop_one(key, owner)
DELETE FROM sqllock_locks
WHERE lock_key = :key::bytea AND owner = :owner::text AND set_config('lock_timeout', '100', true) <> ''
RETURNING owner, set_config('synchronous_commit', 'off', true);

-- name: inspect(keys)
SELECT lock_key, owner, holder, acquire_time, expire_time, (extract(epoch FROM statement_timestamp()) * 1000000)::bigint
FROM sqllock_locks WHERE lock_key = ANY (:keys::bytea[]);

-- name: held_in(key, owner, pooled)
-- Behind a pooler a renewal may be serializable, and conflict with a serializable read.
SELECT true FROM sqllock_locks
WHERE NOT (:pooled::boolean AND current_setting('transaction_isolation') = 'serializable')
  AND lock_key = :key::bytea AND owner = :owner::text AND expire_time > (extract(epoch FROM statement_timestamp()) * 1000000)::bigint;

-- name: live_between(after, before)
SELECT lock_key, owner, holder, acquire_time, expire_time, now
FROM sqllock_locks, (SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now) AS clock
WHERE lock_key > :after::bytea AND lock_key < :before::bytea AND expire_time > now;

-- name: any_live(after, before)
SELECT EXISTS (SELECT 1 FROM sqllock_locks WHERE lock_key > :after::bytea AND lock_key < :before::bytea
               AND expire_time > (extract(epoch FROM statement_timestamp()) * 1000000)::bigint);

-- name: held_among(keys)
-- A readers' marker is left out, as there may be no reader behind it.
SELECT lock_key FROM sqllock_locks WHERE lock_key = ANY (:keys::bytea[])
  AND expire_time > (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AND expire_time < 9223372036854775807;

-- name: advance(n)
-- The counter keeps up with the clock, so it rises even after a restore from backup.
WITH durable AS MATERIALIZED (
    SELECT CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END
)
INSERT INTO sqllock_counters AS c (name, value)
SELECT 'token', (extract(epoch FROM statement_timestamp()) * 1000000)::bigint FROM durable
ON CONFLICT (name) DO UPDATE SET value = greatest(c.value + :n::bigint, excluded.value)
RETURNING value;

-- name: hand_over(key, owner, length)
UPDATE sqllock_locks SET owner = 'txlock', holder = 'txlock', acquire_time = now, expire_time = now + :length::bigint
FROM (SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now, set_config('lock_timeout', '100', true)) AS clock
WHERE lock_key = :key::bytea AND owner = :owner::text;
