-- name: delete_troubles(keys, now)
DELETE FROM sqllock_troubles WHERE trouble_key = ANY (:keys::bytea[]) AND expire_time <= :now::bigint;
