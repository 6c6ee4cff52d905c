-- These rules have the form that package reaping describes, and run after those.

-- name: expired_troubles(after, now, size)
SELECT trouble_key FROM sqllock_troubles WHERE trouble_key > :after AND expire_time <= :now ORDER BY trouble_key LIMIT :size;

-- name: delete_troubles(keys, now)
DELETE FROM sqllock_troubles WHERE trouble_key IN (/*[*/:keys/*]*/) AND expire_time <= :now;
