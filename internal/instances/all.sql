-- name: write(key, schedules, version, expires)
INSERT INTO sqllock_schedulers (scheduler_key, schedules, version, expire_time) VALUES (:key, :schedules, :version, :expires)
ON CONFLICT (scheduler_key) DO UPDATE SET schedules = excluded.schedules, version = excluded.version, expire_time = excluded.expire_time;

-- name: renew(after, before, expires)
UPDATE sqllock_schedulers SET expire_time = :expires WHERE scheduler_key > :after AND scheduler_key < :before;

-- name: remove(after, before)
DELETE FROM sqllock_schedulers WHERE scheduler_key > :after AND scheduler_key < :before;

-- name: live(after, before, now)
SELECT scheduler_key, version FROM sqllock_schedulers WHERE scheduler_key > :after AND scheduler_key < :before AND expire_time > :now;

-- name: read(key)
SELECT schedules FROM sqllock_schedulers WHERE scheduler_key = :key;
