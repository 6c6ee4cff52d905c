-- name: note(id, subject, cause, instance, expires)
INSERT INTO sqllock_troubles (trouble_key, subject, cause, instance, expire_time) VALUES (:id, :subject, :cause, :instance, :expires)
ON DUPLICATE KEY UPDATE instance = VALUES(instance), expire_time = VALUES(expire_time);
