-- A result is a string with a digit for each lock, in order. For one lock the
-- digit is the count of rows, which is cheaper to read.

-- name: try(ids, shared)
SELECT array_to_string(ARRAY(
    SELECT CASE WHEN shared = 1 THEN pg_try_advisory_lock_shared(id) ELSE pg_try_advisory_lock(id) END::int
    FROM unnest(:ids::bigint[], :shared::bigint[]) WITH ORDINALITY AS r (id, shared, n) ORDER BY n), '');

-- name: unlock(ids, shared)
SELECT array_to_string(ARRAY(
    SELECT CASE WHEN shared = 1 THEN pg_advisory_unlock_shared(id) ELSE pg_advisory_unlock(id) END::int
    FROM unnest(:ids::bigint[], :shared::bigint[]) WITH ORDINALITY AS r (id, shared, n) ORDER BY n), '');

-- name: try_one(id, shared)
SELECT WHERE CASE WHEN :shared::bigint = 1 THEN pg_try_advisory_lock_shared(:id) ELSE pg_try_advisory_lock(:id) END;

-- name: unlock_one(id, shared)
SELECT WHERE CASE WHEN :shared::bigint = 1 THEN pg_advisory_unlock_shared(:id) ELSE pg_advisory_unlock(:id) END;

-- name: wait(id, shared, name, milliseconds)
SELECT sqllock_wait_advisory(:id::bigint, :shared::boolean, :milliseconds::bigint);
