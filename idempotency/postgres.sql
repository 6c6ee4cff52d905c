-- name: claim(key, hash, owner, state, keep, note, lock_id, tag, ttl)
-- The advisory lock turns away a duplicate that would wait for an uncommitted row.
-- With a ttl, a shared one gives the transaction's deadline, as frozen.go explains.
-- An effect may follow at once, so the commit must reach the disk.
-- Reading the row first spares a losing upsert, but under SERIALIZABLE it would
-- make requests with other keys abort each other.
WITH clock AS MATERIALIZED (
    SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now,
           CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END
)
INSERT INTO sqllock_requests AS r (request_key, payload_hash, owner, state, result, expire_time)
SELECT :key::bytea, :hash::bytea, :owner::text, :state::text, convert_to(now || ' ', 'UTF8') || :note::bytea, now + :keep::bigint FROM clock
WHERE CASE WHEN CASE WHEN current_setting('transaction_isolation') <> 'serializable'
                     THEN (SELECT expire_time FROM sqllock_requests WHERE request_key = :key) > now END THEN false
           WHEN NOT pg_try_advisory_xact_lock(:lock_id::bigint) THEN false
           WHEN :ttl::bigint = 0 THEN true
           ELSE pg_advisory_xact_lock_shared(:tag::int, ((now + :ttl) / 100000 % 2147483648)::int) IS NOT NULL END
ON CONFLICT (request_key) DO UPDATE
SET payload_hash = excluded.payload_hash, owner = excluded.owner, state = excluded.state, result = excluded.result, expire_time = excluded.expire_time
WHERE r.expire_time <= excluded.expire_time - :keep;

-- name: read(key)
SELECT payload_hash, owner, state, result FROM sqllock_requests
WHERE request_key = :key AND expire_time > (extract(epoch FROM statement_timestamp()) * 1000000)::bigint;

-- name: read_brief(key, large)
SELECT payload_hash, owner, state, CASE WHEN octet_length(result) <= :large THEN result END, coalesce(octet_length(result), 0) > :large FROM sqllock_requests
WHERE request_key = :key AND expire_time > (extract(epoch FROM statement_timestamp()) * 1000000)::bigint;

-- name: conclude(key, owner, result, keep)
UPDATE sqllock_requests
SET state = 'done', result = :result, expire_time = (extract(epoch FROM statement_timestamp()) * 1000000)::bigint + :keep::bigint
WHERE request_key = :key AND owner = :owner AND state <> 'done';

-- name: conclude_in(key, owner, result, keep)
-- An upsert finds the row without the predicate lock that an UPDATE takes. If the
-- claim has gone, it leaves a row that has expired, and counts none.
WITH stored AS (
    INSERT INTO sqllock_requests AS r (request_key, payload_hash, owner, state, result, expire_time)
    VALUES (:key::bytea, '', :owner::text, 'done', :result::bytea, 0)
    ON CONFLICT (request_key) DO UPDATE
    SET state = 'done', result = excluded.result, expire_time = (extract(epoch FROM statement_timestamp()) * 1000000)::bigint + :keep::bigint
    WHERE r.owner = excluded.owner AND r.state <> 'done'
    RETURNING expire_time
)
SELECT FROM stored WHERE expire_time > 0;

-- name: abandon(key, owner, keep, extra, cause)
UPDATE sqllock_requests SET state = 'unknown', result = result || :cause::bytea,
    expire_time = greatest(expire_time - :extra::bigint, (extract(epoch FROM statement_timestamp()) * 1000000)::bigint + :keep::bigint)
WHERE request_key = :key AND owner = :owner AND state = 'running';

-- name: settle(key, owner, result, keep)
UPDATE sqllock_requests
SET state = 'done', result = :result, expire_time = greatest(expire_time, (extract(epoch FROM statement_timestamp()) * 1000000)::bigint + :keep::bigint)
WHERE request_key = :key AND owner = :owner AND state <> 'done';

-- name: unsettled()
SELECT request_key, result, owner, state, expire_time, now,
       state = 'running' AND EXISTS (SELECT FROM sqllock_locks AS l WHERE l.expire_time > now
                                     AND l.lock_key = convert_to('sqllock:request:' || encode(request_key, 'hex'), 'UTF8'))
FROM sqllock_requests, (SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now) AS clock
WHERE state <> 'done' AND expire_time > now;

-- name: open_transaction(lock_id, tag)
-- A deadline is in tenths of a second, and wraps around.
WITH held AS MATERIALIZED (
    SELECT pid, classid::bigint AS high, objid::bigint AS low, objsubid FROM pg_locks
    WHERE locktype = 'advisory' AND granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
)
SELECT claim.pid::bigint, ((extract(epoch FROM statement_timestamp()) * 10)::bigint - deadline.low) & 2147483647 < 1073741824
FROM held AS claim JOIN held AS deadline USING (pid)
WHERE claim.objsubid = 1 AND (claim.high << 32 | claim.low) = :lock_id::bigint
  AND deadline.objsubid = 2 AND deadline.high = :tag::bigint & 4294967295;
