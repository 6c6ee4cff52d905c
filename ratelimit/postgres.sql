-- name: charge(rows, costs, cost, limit, ceiling)
-- It is rule.owed and rule.after. A row that is locked is judged by the clock after the
-- wait. The commit does not wait for the disk.
WITH clock AS MATERIALIZED (
    SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint * 1000 AS began, set_config('synchronous_commit', 'off', true)
)
INSERT INTO sqllock_rates AS r (rate_key, paid_until, last_debt)
SELECT rate_key, began + cost, 0 FROM clock, unnest(:rows::bytea[], :costs::bigint[]) AS wanted (rate_key, cost)
ON CONFLICT (rate_key) DO UPDATE SET (paid_until, last_debt) = (
    SELECT now + debt + least(excluded.paid_until - (SELECT began FROM clock), greatest(:limit::bigint - debt, 0) / :cost::bigint * :cost), debt
    FROM (SELECT now, least(greatest(r.paid_until - now, 0), :ceiling::bigint) AS debt
          FROM (SELECT (date_part('epoch', clock_timestamp()) * 1000000)::bigint * 1000 AS now OFFSET 0) AS locked) AS owed)
RETURNING rate_key, last_debt;
