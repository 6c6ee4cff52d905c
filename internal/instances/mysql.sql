-- name: write(key, schedules, version, expires)
INSERT INTO sqllock_schedulers (scheduler_key, schedules, version, expire_time) VALUES (:key, :schedules, :version, :expires)
ON DUPLICATE KEY UPDATE schedules = VALUES(schedules), version = VALUES(version), expire_time = VALUES(expire_time);
