-- name: evict(key, owner, evicted)
UPDATE sqllock_locks SET owner = :evicted WHERE lock_key = :key AND owner = :owner;

-- name: rights()
-- Run one by one for each table and its key column. None changes anything.
INSERT INTO @table SELECT * FROM @table WHERE 1 = 0;
UPDATE @table SET @key = @key WHERE 1 = 0;
DELETE FROM @table WHERE 1 = 0;
