-- name: advance(n)
-- The counter keeps up with the clock, so it rises even after a restore from backup.
INSERT INTO sqllock_counters (name, value)
VALUES ('token', LAST_INSERT_ID(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))))
ON DUPLICATE KEY UPDATE value = LAST_INSERT_ID(GREATEST(value + :n, VALUES(value)));
