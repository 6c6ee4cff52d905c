-- name: delete_rates(keys, now)
DELETE t FROM (SELECT DISTINCT rate_key FROM sqllock_rates FORCE INDEX (PRIMARY)
               WHERE rate_key IN (/*[*/:keys/*]*/) AND paid_until / 1000 < :now FOR UPDATE SKIP LOCKED) AS expired
STRAIGHT_JOIN sqllock_rates AS t FORCE INDEX (PRIMARY) ON t.rate_key = expired.rate_key;
