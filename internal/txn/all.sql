-- name: savepoint()
SAVEPOINT sqllock_@depth;

-- name: rollback_to_savepoint()
ROLLBACK TO SAVEPOINT sqllock_@depth;

-- name: release_savepoint()
RELEASE SAVEPOINT sqllock_@depth;
