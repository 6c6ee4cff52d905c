-- The fencing token, and the reaper's turn.
CREATE TABLE IF NOT EXISTS sqllock_counters (
    name  TEXT NOT NULL PRIMARY KEY,
    value INTEGER NOT NULL
) WITHOUT ROWID;
