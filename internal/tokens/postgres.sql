-- name: advance(n)
-- The counter keeps up with the clock, so it rises even after a restore from backup.
WITH durable AS MATERIALIZED (
    SELECT CASE WHEN current_setting('synchronous_commit') = 'off' THEN set_config('synchronous_commit', 'on', true) END
)
INSERT INTO sqllock_counters AS c (name, value)
SELECT 'token', (extract(epoch FROM statement_timestamp()) * 1000000)::bigint FROM durable
ON CONFLICT (name) DO UPDATE SET value = greatest(c.value + :n::bigint, excluded.value)
RETURNING value;
