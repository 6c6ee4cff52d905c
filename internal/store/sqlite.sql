-- name: probe()
PRAGMA busy_timeout;

-- name: configure()
-- SQLite's own waits grow to 100 ms and ignore the context. Ours are retries.
PRAGMA busy_timeout = 5;

-- name: clock()
SELECT CAST(round(unixepoch('subsec') * 1000) AS INTEGER) * 1000;

-- name: begin()
BEGIN IMMEDIATE;
