-- Each delete checks the expiry again, and skips rows that are locked.

-- name: delete_locks(keys, now)
DELETE t FROM (SELECT DISTINCT lock_key FROM sqllock_locks FORCE INDEX (PRIMARY)
               WHERE lock_key IN (/*[*/:keys/*]*/) AND expire_time <= :now FOR UPDATE SKIP LOCKED) AS expired
STRAIGHT_JOIN sqllock_locks AS t FORCE INDEX (PRIMARY) ON t.lock_key = expired.lock_key;

-- name: expired_idle_fences(after, now, size)
-- A lock must be able to tell that its snapshot has missed a fence row's commit. So
-- the row is first marked, and deleted a minute later, when only an old snapshot
-- can have missed it. No transaction lasts a day, so older rows need no mark.
SELECT lock_key FROM sqllock_fences
WHERE lock_key > :after AND expire_time BETWEEN :now - 86400000000 AND :now AND owner NOT LIKE 'reap at %' ORDER BY lock_key LIMIT :size;

-- name: mark_idle_fences(keys, now)
-- The mark leaves the expiry alone, as that is the row's version.
UPDATE (SELECT DISTINCT lock_key FROM sqllock_fences FORCE INDEX (PRIMARY)
        WHERE lock_key IN (/*[*/:keys/*]*/) AND expire_time <= :now FOR UPDATE SKIP LOCKED) AS idle
STRAIGHT_JOIN sqllock_fences AS t FORCE INDEX (PRIMARY) ON t.lock_key = idle.lock_key
SET t.owner = CONCAT('reap at ', TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 60000000), t.session_id = 0;

-- name: delete_fences(keys, now)
DELETE t FROM (SELECT DISTINCT lock_key FROM sqllock_fences FORCE INDEX (PRIMARY)
               WHERE lock_key IN (/*[*/:keys/*]*/) AND expire_time <= :now
                 AND (owner BETWEEN 'reap at ' AND CAST(CONCAT('reap at ', :now) AS BINARY) OR expire_time < :now - 86400000000)
               FOR UPDATE SKIP LOCKED) AS expired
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

-- name: delete_tasks(keys, now)
DELETE t FROM (SELECT DISTINCT task_key FROM sqllock_tasks FORCE INDEX (PRIMARY)
               WHERE task_key IN (/*[*/:keys/*]*/) AND expire_time <= :now FOR UPDATE SKIP LOCKED) AS expired
STRAIGHT_JOIN sqllock_tasks AS t FORCE INDEX (PRIMARY) ON t.task_key = expired.task_key;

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

-- name: expired_fences(after, now, size)
SELECT lock_key FROM sqllock_fences WHERE lock_key > :after AND expire_time <= :now
  AND (owner BETWEEN 'reap at ' AND CAST(CONCAT('reap at ', :now) AS BINARY) OR expire_time < :now - 86400000000)
ORDER BY lock_key LIMIT :size;

-- name: expired_markers(after, now, size)
-- A readers' marker with no live reader behind it. A reader commits its row and then
-- gives the marker a new owner, so this sees the row, or else the delete misses.
SELECT lock_key, owner FROM sqllock_locks AS m WHERE lock_key > :after AND expire_time = 9223372036854775807
  AND NOT EXISTS (SELECT 1 FROM sqllock_locks AS r
                  WHERE r.lock_key > CONCAT(m.lock_key, X'0072') AND r.lock_key < CONCAT(m.lock_key, X'0073') AND r.expire_time > :now)
ORDER BY lock_key LIMIT :size;

-- name: delete_markers(keys, now, owners)
DELETE t FROM (SELECT DISTINCT lock_key FROM sqllock_locks FORCE INDEX (PRIMARY)
               WHERE lock_key IN (/*[*/:keys/*]*/) AND owner IN (/*[*/:owners/*]*/) FOR UPDATE SKIP LOCKED) AS expired
STRAIGHT_JOIN sqllock_locks AS t FORCE INDEX (PRIMARY) ON t.lock_key = expired.lock_key;

-- name: expired_anchors(after, now, size)
SELECT lock_key FROM sqllock_anchors WHERE lock_key > :after AND expire_time <= :now ORDER BY lock_key LIMIT :size;

-- name: before_anchors()
-- forupdate reads this counter, so as not to take the reaper's row locks for a holder's.
INSERT INTO sqllock_counters (name, value) VALUES ('reaping_anchors', TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) + 5000000)
ON DUPLICATE KEY UPDATE value = VALUES(value);

-- name: after_anchors()
UPDATE sqllock_counters SET value = 0 WHERE name = 'reaping_anchors';

-- name: always_idle_fences()
-- By this a lock tells that its snapshot is young.
UPDATE sqllock_counters SET value = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) WHERE name = 'fences_marked';

-- name: before_fences()
-- By this a lock with an old snapshot tells that it may have missed a row.
UPDATE sqllock_counters SET value = TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) WHERE name = 'fences_reaped';
