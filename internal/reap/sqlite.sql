-- Each delete checks the expiry again.

-- name: delete_locks(keys, now)
DELETE FROM sqllock_locks WHERE lock_key IN (/*[*/:keys/*]*/) AND expire_time <= :now;

-- name: delete_fences(keys, now)
DELETE FROM sqllock_fences WHERE lock_key IN (/*[*/:keys/*]*/) AND expire_time <= :now;

-- name: delete_jobs(keys, now)
DELETE FROM sqllock_jobs WHERE job_key IN (/*[*/:keys/*]*/) AND expire_time <= :now;

-- name: delete_runs(keys, now)
DELETE FROM sqllock_runs WHERE run_key IN (/*[*/:keys/*]*/) AND expire_time <= :now;

-- name: delete_requests(keys, now)
DELETE FROM sqllock_requests WHERE request_key IN (/*[*/:keys/*]*/) AND expire_time <= :now;

-- name: delete_schedulers(keys, now)
DELETE FROM sqllock_schedulers WHERE scheduler_key IN (/*[*/:keys/*]*/) AND expire_time <= :now;

-- name: delete_orphans(keys, now)
DELETE FROM sqllock_runs WHERE run_key IN (/*[*/:keys/*]*/) AND
    NOT EXISTS (SELECT 1 FROM sqllock_jobs AS j WHERE j.job_key = sqllock_runs.job_key);

-- name: any_expired(now)
SELECT EXISTS (SELECT 1 FROM sqllock_locks WHERE expire_time <= :now OR expire_time = 9223372036854775807)
    OR EXISTS (SELECT 1 FROM sqllock_fences WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_schedulers WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_jobs WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_runs WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_requests WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_runs WHERE expire_time = 9223372036854775807);
