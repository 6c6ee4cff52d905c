-- name: note(id, subject, cause, instance, expires)
INSERT INTO sqllock_troubles (trouble_key, subject, cause, instance, expire_time) VALUES (:id, :subject, :cause, :instance, :expires)
ON CONFLICT (trouble_key) DO UPDATE SET instance = excluded.instance, expire_time = excluded.expire_time;

-- name: latest(now, size)
SELECT subject, cause, instance, expire_time FROM sqllock_troubles WHERE expire_time > :now ORDER BY expire_time DESC LIMIT :size;
