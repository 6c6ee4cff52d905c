-- The rows that guarded transactions write, and so queue on.
CREATE TABLE IF NOT EXISTS sqllock_fences (
    lock_key    BLOB NOT NULL PRIMARY KEY,
    expire_time INTEGER NOT NULL
) WITHOUT ROWID;
