-- name: advance(n)
-- The counter keeps up with the clock, so it rises even after a restore from backup.
INSERT INTO sqllock_counters (name, value)
VALUES ('token', CAST(unixepoch('subsec') * 1000000 AS INTEGER))
ON CONFLICT (name) DO UPDATE SET value = max(value + :n, excluded.value)
RETURNING value;
