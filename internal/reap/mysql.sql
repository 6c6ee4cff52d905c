-- Each delete checks the expiry again, and passes over rows that are locked.

-- name: delete_locks(keys, now)
DELETE t FROM (SELECT DISTINCT lock_key FROM sqllock_locks FORCE INDEX (PRIMARY)
               WHERE lock_key IN (/*[*/:keys/*]*/) AND expire_time <= :now FOR UPDATE SKIP LOCKED) AS expired
STRAIGHT_JOIN sqllock_locks AS t FORCE INDEX (PRIMARY) ON t.lock_key = expired.lock_key;

-- name: delete_fences(keys, now)
DELETE t FROM (SELECT DISTINCT lock_key FROM sqllock_fences FORCE INDEX (PRIMARY)
               WHERE lock_key IN (/*[*/:keys/*]*/) AND expire_time <= :now FOR UPDATE SKIP LOCKED) AS expired
STRAIGHT_JOIN sqllock_fences AS t FORCE INDEX (PRIMARY) ON t.lock_key = expired.lock_key;

-- name: delete_anchors(keys, now)
DELETE t FROM (SELECT DISTINCT lock_key FROM sqllock_anchors FORCE INDEX (PRIMARY)
               WHERE lock_key IN (/*[*/:keys/*]*/) AND expire_time <= :now FOR UPDATE SKIP LOCKED) AS expired
STRAIGHT_JOIN sqllock_anchors AS t FORCE INDEX (PRIMARY) ON t.lock_key = expired.lock_key;

-- name: delete_jobs(keys, now)
DELETE t FROM (SELECT DISTINCT job_key FROM sqllock_jobs FORCE INDEX (PRIMARY)
               WHERE job_key IN (/*[*/:keys/*]*/) AND expire_time <= :now FOR UPDATE SKIP LOCKED) AS expired
STRAIGHT_JOIN sqllock_jobs AS t FORCE INDEX (PRIMARY) ON t.job_key = expired.job_key;

-- name: delete_runs(keys, now)
DELETE t FROM (SELECT DISTINCT run_key FROM sqllock_runs FORCE INDEX (PRIMARY)
               WHERE run_key IN (/*[*/:keys/*]*/) AND expire_time <= :now FOR UPDATE SKIP LOCKED) AS expired
STRAIGHT_JOIN sqllock_runs AS t FORCE INDEX (PRIMARY) ON t.run_key = expired.run_key;

-- name: delete_requests(keys, now)
DELETE t FROM (SELECT DISTINCT request_key FROM sqllock_requests FORCE INDEX (PRIMARY)
               WHERE request_key IN (/*[*/:keys/*]*/) AND expire_time <= :now FOR UPDATE SKIP LOCKED) AS expired
STRAIGHT_JOIN sqllock_requests AS t FORCE INDEX (PRIMARY) ON t.request_key = expired.request_key;

-- name: delete_schedulers(keys, now)
DELETE t FROM (SELECT DISTINCT scheduler_key FROM sqllock_schedulers FORCE INDEX (PRIMARY)
               WHERE scheduler_key IN (/*[*/:keys/*]*/) AND expire_time <= :now FOR UPDATE SKIP LOCKED) AS expired
STRAIGHT_JOIN sqllock_schedulers AS t FORCE INDEX (PRIMARY) ON t.scheduler_key = expired.scheduler_key;

-- name: delete_orphans(keys, now)
DELETE t FROM (SELECT DISTINCT run_key FROM sqllock_runs FORCE INDEX (PRIMARY)
               WHERE run_key IN (/*[*/:keys/*]*/)
                 AND NOT EXISTS (SELECT 1 FROM sqllock_jobs AS j WHERE j.job_key = sqllock_runs.job_key) FOR UPDATE SKIP LOCKED) AS expired
STRAIGHT_JOIN sqllock_runs AS t FORCE INDEX (PRIMARY) ON t.run_key = expired.run_key;

-- name: expired_readers(after, now, size)
SELECT reader FROM sqllock_readers WHERE reader > :after AND IS_FREE_LOCK(reader) ORDER BY reader LIMIT :size;

-- name: delete_readers(keys, now)
-- A reader's lock is taken once, before its row is written.
DELETE FROM sqllock_readers WHERE reader IN (/*[*/:keys/*]*/);

-- name: create_counter(name)
INSERT IGNORE INTO sqllock_counters (name, value) VALUES (:name, 0);

-- name: any_expired(now)
SELECT EXISTS (SELECT 1 FROM sqllock_locks WHERE expire_time <= :now OR expire_time = 9223372036854775807)
    OR EXISTS (SELECT 1 FROM sqllock_fences WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_anchors WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_schedulers WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_jobs WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_runs WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_requests WHERE expire_time <= :now)
    OR EXISTS (SELECT 1 FROM sqllock_runs WHERE expire_time = 9223372036854775807)
    OR EXISTS (SELECT 1 FROM sqllock_readers);
