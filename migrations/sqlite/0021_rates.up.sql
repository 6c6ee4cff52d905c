-- Rate limits. rate_key is the SHA-256 of a limiter's name and a key. paid_until is when
-- the key has its whole allowance back, in nanoseconds, and last_debt is what it owed before
-- the last decision.
CREATE TABLE IF NOT EXISTS sqllock_rates (
    rate_key    BLOB NOT NULL PRIMARY KEY,
    paid_until  INTEGER NOT NULL,
    last_debt   INTEGER NOT NULL
) WITHOUT ROWID;
