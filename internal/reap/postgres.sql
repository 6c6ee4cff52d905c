-- Each delete checks the expiry again, and passes over rows that are locked.

-- name: delete_locks(keys, now)
DELETE FROM sqllock_locks WHERE lock_key = ANY (ARRAY(
    SELECT lock_key FROM sqllock_locks WHERE lock_key = ANY (:keys::bytea[]) AND expire_time <= :now::bigint FOR UPDATE SKIP LOCKED));

-- name: delete_anchors(keys, now)
DELETE FROM sqllock_anchors WHERE lock_key = ANY (ARRAY(
    SELECT lock_key FROM sqllock_anchors WHERE lock_key = ANY (:keys::bytea[]) AND expire_time <= :now::bigint FOR UPDATE SKIP LOCKED));

-- name: delete_jobs(keys, now)
DELETE FROM sqllock_jobs WHERE job_key = ANY (ARRAY(
    SELECT job_key FROM sqllock_jobs WHERE job_key = ANY (:keys::bytea[]) AND expire_time <= :now::bigint FOR UPDATE SKIP LOCKED));

-- name: delete_runs(keys, now)
DELETE FROM sqllock_runs WHERE run_key = ANY (ARRAY(
    SELECT run_key FROM sqllock_runs WHERE run_key = ANY (:keys::bytea[]) AND expire_time <= :now::bigint FOR UPDATE SKIP LOCKED));

-- name: delete_requests(keys, now)
DELETE FROM sqllock_requests WHERE request_key = ANY (ARRAY(
    SELECT request_key FROM sqllock_requests WHERE request_key = ANY (:keys::bytea[]) AND expire_time <= :now::bigint FOR UPDATE SKIP LOCKED));

-- name: delete_schedulers(keys, now)
DELETE FROM sqllock_schedulers WHERE scheduler_key = ANY (ARRAY(
    SELECT scheduler_key FROM sqllock_schedulers WHERE scheduler_key = ANY (:keys::bytea[]) AND expire_time <= :now::bigint FOR UPDATE SKIP LOCKED));

-- name: delete_orphans(keys, now)
DELETE FROM sqllock_runs WHERE run_key = ANY (ARRAY(
    SELECT run_key FROM sqllock_runs WHERE run_key = ANY (:keys::bytea[]) AND
        NOT EXISTS (SELECT 1 FROM sqllock_jobs AS j WHERE j.job_key = sqllock_runs.job_key) FOR UPDATE SKIP LOCKED));

-- name: delete_fences(keys, now)
-- A row stays while some snapshot might not see its last write: a guard under
-- REPEATABLE READ needs to collide with it. Vacuum would not free it yet either.
DELETE FROM sqllock_fences WHERE lock_key = ANY (ARRAY(
    SELECT lock_key FROM sqllock_fences WHERE lock_key = ANY (:keys::bytea[]) AND expire_time <= :now::bigint
      AND age(xmin) > (SELECT coalesce(max(age(backend_xmin)), -1) FROM pg_stat_activity
                       WHERE datname = current_database() AND pid <> pg_backend_pid())
    FOR UPDATE SKIP LOCKED));

-- name: any_expired(now)
SELECT EXISTS (SELECT 1 FROM sqllock_locks WHERE expire_time <= :now OR expire_time = 9223372036854775807)
    OR EXISTS (SELECT 1 FROM sqllock_fences WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_anchors WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_schedulers WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_jobs WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_runs WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_requests WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_runs WHERE expire_time = 9223372036854775807);
