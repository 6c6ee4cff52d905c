-- name: lock_rows(rows)
INSERT INTO sqllock_rates (rate_key, paid_until, last_debt) VALUES /*[*/(:rows, 0, 0)/*]*/ ON DUPLICATE KEY UPDATE last_debt = last_debt;

-- name: read_rows(rows)
SELECT rate_key, paid_until, TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) * 1000
FROM sqllock_rates FORCE INDEX (PRIMARY) WHERE rate_key IN (/*[*/:rows/*]*/);

-- name: save_rows(rows, until)
INSERT INTO sqllock_rates (rate_key, paid_until, last_debt) VALUES /*[*/(:rows, :until, 0)/*]*/ ON DUPLICATE KEY UPDATE paid_until = VALUES(paid_until);
