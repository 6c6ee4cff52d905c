-- name: lock()
SELECT COALESCE(GET_LOCK(CONCAT('sqllock.migrate:', LEFT(SHA2(COALESCE(DATABASE(), ''), 256), 40)), 1), 0);
