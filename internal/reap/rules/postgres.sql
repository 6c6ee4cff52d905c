-- name: delete_troubles(keys, now)
DELETE FROM sqllock_troubles WHERE trouble_key = ANY (:keys::bytea[]) AND expire_time <= :now::bigint;

-- name: delete_rates(keys, now)
DELETE FROM sqllock_rates WHERE rate_key = ANY (ARRAY(
    SELECT rate_key FROM sqllock_rates WHERE rate_key = ANY (:keys::bytea[]) AND paid_until / 1000 < :now::bigint FOR UPDATE SKIP LOCKED));
