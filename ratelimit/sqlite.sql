-- name: read_rows(rows)
-- The last row gives the time if there is no other.
SELECT rate_key, paid_until, CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000000 FROM sqllock_rates WHERE rate_key IN (/*[*/:rows/*]*/)
UNION ALL
SELECT '', 0, CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000000;

-- name: save_rows(rows, until)
INSERT INTO sqllock_rates (rate_key, paid_until, last_debt) VALUES /*[*/(:rows, :until, 0)/*]*/
ON CONFLICT (rate_key) DO UPDATE SET paid_until = excluded.paid_until;
