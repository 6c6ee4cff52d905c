-- The shared advisory locks are labels, which labels.go explains.

-- name: write(key)
-- Under REPEATABLE READ, a transaction that only locked the row would miss its
-- predecessor's commit. One that writes it gets a serialization failure.
INSERT INTO sqllock_fences (lock_key, expire_time)
SELECT :key::bytea, (extract(epoch FROM statement_timestamp()) * 1000000)::bigint + 60000000
FROM pg_advisory_xact_lock_shared(-1, -1)
ON CONFLICT (lock_key) DO UPDATE SET expire_time = excluded.expire_time;

-- name: write_labelled(key, owner, key_tag, owner_tag)
INSERT INTO sqllock_fences (lock_key, expire_time)
SELECT :key::bytea, (extract(epoch FROM statement_timestamp()) * 1000000)::bigint + 60000000
FROM pg_advisory_xact_lock_shared(:key_tag::int, :owner_tag::int)
ON CONFLICT (lock_key) DO UPDATE SET expire_time = excluded.expire_time;

-- name: create(key)
INSERT INTO sqllock_fences (lock_key, expire_time)
SELECT :key::bytea, (extract(epoch FROM statement_timestamp()) * 1000000)::bigint + 60000000
FROM set_config('lock_timeout', '100', true)
WHERE NOT EXISTS (SELECT FROM sqllock_fences WHERE lock_key = :key)
ON CONFLICT DO NOTHING;

-- name: ensure(key, key_tag, owner_tag)
INSERT INTO sqllock_fences (lock_key, expire_time)
SELECT :key::bytea, (extract(epoch FROM statement_timestamp()) * 1000000)::bigint + 60000000
FROM pg_advisory_xact_lock_shared(:key_tag::int, :owner_tag::int)
ON CONFLICT DO NOTHING;

-- name: share(key)
SELECT FROM sqllock_fences WHERE lock_key = :key::bytea FOR SHARE;

-- name: own_session()
SELECT pg_backend_pid()::bigint;

-- name: blockers(key_tag, owner_tag, session, shared_label)
-- Other acquisitions of the key that block this one, except readers beside a reader.
-- The shared label names no key or owner. It counts only for a transaction that has
-- no txlock and is not itself waiting. Only the first in a row's queue waits for its
-- readers, so when that is a txlock they block this one through it.
WITH labels AS (
    SELECT pid, classid::int AS key, objid::int AS owner FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 2 AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
)
SELECT DISTINCT theirs.pid::bigint FROM labels AS mine, labels AS theirs
WHERE (mine.key = :key_tag::int AND mine.owner = :owner_tag::int OR mine.key = -1 AND mine.pid = :session::int)
  AND (theirs.owner | :owner_tag) & 1 = 1
  AND (theirs.key = :key_tag AND theirs.owner <> :owner_tag
       OR :shared_label::boolean AND theirs.key = -1 AND pg_blocking_pids(theirs.pid) = '{}'
          AND NOT EXISTS (SELECT FROM labels WHERE pid = theirs.pid AND key = -1 AND owner = -1))
  AND (theirs.pid = ANY (pg_blocking_pids(mine.pid))
       OR theirs.key = :key_tag
          AND EXISTS (SELECT FROM unnest(pg_blocking_pids(mine.pid)) AS ahead WHERE theirs.pid = ANY (pg_blocking_pids(ahead))));

-- name: others(key_tag, owner_tag)
-- Other acquisitions of the key that could block this one.
SELECT pid::bigint FROM pg_locks
WHERE locktype = 'advisory' AND objsubid = 2 AND classid::bigint = :key_tag::bigint
  AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND objid::bigint <> :owner_tag::bigint AND (objid::bigint | :owner_tag) & 1 = 1;

-- name: try(key, shared, key_tag, owner_tag)
SELECT WHERE sqllock_try_fence(:key::bytea, :shared::boolean, :key_tag::int, :owner_tag::int);

-- name: take_fence(key, try, tag)
SELECT FROM generate_series(1, sqllock_take_fence(:key::bytea, :try::boolean, :tag::int));

-- name: note_wait(row, life)
INSERT INTO sqllock_locks (lock_key, owner, holder, acquire_time, expire_time)
SELECT :row::bytea, '', '', now, now + :life::bigint FROM (SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now) AS clock
ON CONFLICT (lock_key) DO UPDATE SET acquire_time = excluded.acquire_time, expire_time = excluded.expire_time;

-- name: labelled_holder(tag)
-- The label names no schema, so the holder must also have written these tables.
SELECT pid::bigint, trim(concat(application_name, ' ', host(client_addr) || ':' || client_port)),
       coalesce((extract(epoch FROM clock_timestamp() - xact_start) * 1000000)::bigint, 0), pid || ' ' || virtualtransaction
FROM pg_locks AS label LEFT JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND objsubid = 2 AND classid::int = -2 AND objid::bigint = :tag::bigint AND pid IS NOT NULL
  AND EXISTS (SELECT FROM pg_locks WHERE pid = label.pid AND relation = 'sqllock_fences'::regclass
              AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))
LIMIT 1;

-- name: own_wait_limit()
SELECT current_setting('lock_timeout') <> '0';

-- name: limit_wait(milliseconds)
SELECT set_config('lock_timeout', :milliseconds::bigint::text, true);

-- name: versions(keys)
SELECT lock_key, expire_time FROM sqllock_fences WHERE lock_key = ANY (:keys::bytea[]);
