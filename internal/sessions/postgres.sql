-- A result is a string with a digit for each lock, in order, and two flags for MySQL.

-- name: try(ids, shared, names)
SELECT string_agg(CASE WHEN shared = 1 THEN pg_try_advisory_lock_shared(id) ELSE pg_try_advisory_lock(id) END::int::text, '' ORDER BY n),
       false, false
FROM unnest(:ids::bigint[], :shared::bigint[]) WITH ORDINALITY AS r (id, shared, n);

-- name: unlock(ids, shared, names)
SELECT string_agg(CASE WHEN shared = 1 THEN pg_advisory_unlock_shared(id) ELSE pg_advisory_unlock(id) END::int::text, '' ORDER BY n),
       false, false
FROM unnest(:ids::bigint[], :shared::bigint[]) WITH ORDINALITY AS r (id, shared, n);

-- name: wait(id, shared, name, milliseconds)
SELECT sqllock_wait_advisory(:id::bigint, :shared::boolean, :milliseconds::bigint);
