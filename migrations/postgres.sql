-- name: lock()
SELECT true FROM pg_advisory_xact_lock(1936813164, 1);
