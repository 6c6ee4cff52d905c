-- The fencing token, and the reaper's turn.
CREATE TABLE IF NOT EXISTS sqllock_counters (
    name  text NOT NULL PRIMARY KEY,
    value bigint NOT NULL
);
