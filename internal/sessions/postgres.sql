-- A result is a string with a digit for each lock, in order, and two flags for MySQL.

-- name: try(ids, shared, names)
SELECT array_to_string(ARRAY(
    SELECT CASE WHEN shared = 1 THEN pg_try_advisory_lock_shared(id) ELSE pg_try_advisory_lock(id) END::int
    FROM unnest(:ids::bigint[], :shared::bigint[]) WITH ORDINALITY AS r (id, shared, n) ORDER BY n), ''), false, false;

-- name: unlock(ids, shared, names)
SELECT array_to_string(ARRAY(
    SELECT CASE WHEN shared = 1 THEN pg_advisory_unlock_shared(id) ELSE pg_advisory_unlock(id) END::int
    FROM unnest(:ids::bigint[], :shared::bigint[]) WITH ORDINALITY AS r (id, shared, n) ORDER BY n), ''), false, false;

-- name: try_one(id, shared, name)
SELECT CASE WHEN :shared::bigint = 1 THEN pg_try_advisory_lock_shared(:id) ELSE pg_try_advisory_lock(:id) END::int, false, false;

-- name: unlock_one(id, shared, name)
SELECT CASE WHEN :shared::bigint = 1 THEN pg_advisory_unlock_shared(:id) ELSE pg_advisory_unlock(:id) END::int, false, false;

-- name: wait(id, shared, name, milliseconds)
SELECT sqllock_wait_advisory(:id::bigint, :shared::boolean, :milliseconds::bigint);
