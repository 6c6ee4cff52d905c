-- Results are strings with a digit for each lock, in order. The name '-' is padding.

-- name: try(ids, shared, names)
SELECT CONCAT(/*[*/IF(:names = '-', 0, GET_LOCK(:names, 0))/*]*/), FALSE;

-- name: try_writers(ids, shared, names)
-- Columns are evaluated in order, so readers are looked for once the locks are held.
SELECT CONCAT(/*[*/IF(:names = '-', 0, GET_LOCK(:names, 0))/*]*/),
       EXISTS (SELECT 1 FROM sqllock_readers WHERE lock_name IN (/*[*/:names/*]*/) AND IS_USED_LOCK(reader) IS NOT NULL);

-- name: unlock(ids, shared, names)
SELECT CONCAT(/*[*/IF(:names = '-', 0, COALESCE(RELEASE_LOCK(:names), 0))/*]*/), FALSE;

-- name: wait(id, shared, name, milliseconds)
SELECT GET_LOCK(:name, 1);

-- name: ping()
-- The result says whether the server has become a replica.
SELECT @@read_only NOT IN ('0', 'OFF');

-- name: with_readers(names)
SELECT DISTINCT lock_name FROM sqllock_readers WHERE lock_name IN (/*[*/:names/*]*/) AND IS_USED_LOCK(reader) IS NOT NULL;

-- name: add_reader(reader, name)
INSERT IGNORE INTO sqllock_readers (reader, lock_name) VALUES (:reader, :name);

-- name: remove_reader(reader)
DELETE FROM sqllock_readers WHERE reader = :reader;

-- name: is_free(name)
SELECT IS_FREE_LOCK(:name);
