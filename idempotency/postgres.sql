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
-- claim has gone, the statement fails, and so does a COMMIT that is sent with it.
WITH stored AS (
    INSERT INTO sqllock_requests AS r (request_key, payload_hash, owner, state, result, expire_time)
    VALUES (:key::bytea, '', :owner::text, 'done', :result::bytea, 0)
    ON CONFLICT (request_key) DO UPDATE
    SET state = 'done', result = excluded.result, expire_time = (extract(epoch FROM statement_timestamp()) * 1000000)::bigint + :keep::bigint
    WHERE r.owner = excluded.owner AND r.state <> 'done'
    RETURNING expire_time
)
SELECT CASE WHEN count(*) = 0 THEN ('the claim has gone: ' || count(*))::int END FROM stored WHERE expire_time > 0;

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

-- name: start(keys, hashes, owners, keeps, notes, lock_ids, lock_keys, lock_owners, ttls, holder, small)
-- For each request that has no row, it takes the lease and then makes the claim. It returns
-- whether it did each, and any row that was there, with its result if that is small.
-- Only the lease's holder takes the advisory lock. A duplicate that held it would turn that
-- holder's claim away, and then neither would run.
WITH clock AS MATERIALIZED (
    SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now,
           set_config('lock_timeout', '100', true),
           CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END
), wanted AS MATERIALIZED (
    SELECT w.*, now, found.*
    FROM clock, unnest(:keys::bytea[], :hashes::bytea[], :owners::text[], :keeps::bigint[], :notes::bytea[], :lock_ids::bigint[],
                       :lock_keys::bytea[], :lock_owners::text[], :ttls::bigint[])
                WITH ORDINALITY AS w (key, hash, claimant, keep, note, lock_id, lock_key, lock_owner, ttl, place)
    LEFT JOIN LATERAL (SELECT payload_hash, owner, state, CASE WHEN octet_length(result) <= :small::int THEN result END AS result,
                              octet_length(result) > :small AS large
                       FROM sqllock_requests WHERE request_key = w.key AND expire_time > now OFFSET 0) AS found ON true
), leased AS (
    INSERT INTO sqllock_locks AS l (lock_key, owner, holder, acquire_time, expire_time)
    SELECT lock_key, lock_owner, :holder::text, now, now + ttl FROM wanted
    WHERE state IS NULL
    ORDER BY lock_key
    ON CONFLICT (lock_key) DO UPDATE
    SET owner = excluded.owner, holder = excluded.holder, acquire_time = excluded.acquire_time, expire_time = excluded.expire_time
    WHERE l.expire_time <= excluded.acquire_time
    RETURNING lock_key
), claimed AS (
    INSERT INTO sqllock_requests AS r (request_key, payload_hash, owner, state, result, expire_time)
    SELECT key, hash, claimant, 'running', convert_to(now || ' ', 'UTF8') || note, now + keep FROM wanted
    WHERE CASE WHEN lock_key IN (SELECT lock_key FROM leased) THEN pg_try_advisory_xact_lock(lock_id) ELSE false END
    ON CONFLICT (request_key) DO UPDATE
    SET payload_hash = excluded.payload_hash, owner = excluded.owner, state = excluded.state, result = excluded.result, expire_time = excluded.expire_time
    WHERE r.expire_time <= (SELECT now FROM clock)
    RETURNING request_key
)
SELECT place, lock_key IN (SELECT lock_key FROM leased), key IN (SELECT request_key FROM claimed),
       payload_hash, coalesce(owner, ''), coalesce(state, ''), result, coalesce(large, false)
FROM wanted;

-- name: finish(keys, owners, results, keeps, lock_keys, lock_owners)
-- It stores the results, and releases the leases of those that it has stored. Each row is
-- found through its key and then named by its place, so that no plan can scan a table.
WITH clock AS MATERIALIZED (
    SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now, set_config('lock_timeout', '100', true)
), stored AS (
    UPDATE sqllock_requests AS r
    SET state = 'done', result = (:results::bytea[])[array_position(:keys::bytea[], r.request_key)],
        expire_time = (SELECT now FROM clock) + (:keeps::bigint[])[array_position(:keys::bytea[], r.request_key)]
    WHERE ctid = ANY (ARRAY(
        SELECT mine.ctid FROM clock, unnest(:keys::bytea[], :owners::text[]) AS w (key, claimant),
        LATERAL (SELECT ctid FROM sqllock_requests WHERE request_key = w.key AND owner = w.claimant AND state || '' = 'running' FOR UPDATE) AS mine))
    RETURNING array_position(:keys::bytea[], request_key) AS place
), released AS (
    DELETE FROM sqllock_locks WHERE ctid = ANY (ARRAY(
        SELECT mine.ctid FROM stored,
        LATERAL (SELECT ctid FROM sqllock_locks WHERE lock_key = (:lock_keys::bytea[])[place] AND owner = (:lock_owners::text[])[place] FOR UPDATE SKIP LOCKED) AS mine))
    RETURNING owner
)
SELECT place, (:lock_owners::text[])[place] IN (SELECT owner FROM released) FROM stored;
