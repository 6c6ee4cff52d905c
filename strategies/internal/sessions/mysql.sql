-- A result is a string with a digit for each lock, in order, then whether there
-- may be readers, and whether the server has become a replica. The name '-' is padding.

-- name: try(names)
SELECT CONCAT(/*[*/IF(:names = '-', 0, GET_LOCK(:names, 0))/*]*/) AS done, FALSE, @@read_only NOT IN ('0', 'OFF') OR @@innodb_read_only AS replica;

-- name: try_writers(names)
-- A lock that has readers is left alone, or a stream of tries could keep new readers busy.
-- Columns are evaluated in order, so readers are looked for again once the locks are held.
SELECT CONCAT(/*[*/IF(:names = '-' OR EXISTS (SELECT 1 FROM sqllock_readers WHERE lock_name = :names AND IS_USED_LOCK(reader) IS NOT NULL),
                      0, GET_LOCK(:names, 0))/*]*/) AS done,
       EXISTS (SELECT 1 FROM sqllock_readers WHERE IS_USED_LOCK(reader) IS NOT NULL) AS readers,
       @@read_only NOT IN ('0', 'OFF') OR @@innodb_read_only AS replica;

-- name: unlock(names)
SELECT CONCAT(/*[*/COALESCE(RELEASE_LOCK(:names), 0)/*]*/) AS done, FALSE, FALSE;

-- name: wait(id, shared, name, milliseconds)
-- NULL is a failed wait, and the try that follows it names the cause.
SELECT IF(@@read_only IN ('0', 'OFF') AND NOT @@innodb_read_only, GET_LOCK(:name, 1), NULL);

-- name: with_readers(names)
SELECT DISTINCT lock_name FROM sqllock_readers WHERE lock_name IN (/*[*/:names/*]*/) AND IS_USED_LOCK(reader) IS NOT NULL;

-- name: add_reader(reader, name)
INSERT IGNORE INTO sqllock_readers (reader, lock_name) VALUES (:reader, :name);

-- name: remove_reader(reader)
DELETE FROM sqllock_readers WHERE reader = :reader;

-- name: is_free(name)
SELECT IS_FREE_LOCK(:name);

-- name: await_release(id, name, milliseconds)
SELECT IF(GET_LOCK(:name, 1), RELEASE_LOCK(:name), 0);

-- name: find_free(ids, names)
-- It counts from one.
SELECT LOCATE('1', CONCAT(/*[*/IS_FREE_LOCK(:names)/*]*/));
