-- name: create_versions()
-- The layout that golang-migrate's own drivers use.
CREATE TABLE IF NOT EXISTS sqllock_migrations (version BIGINT NOT NULL PRIMARY KEY, dirty BOOLEAN NOT NULL);

-- name: read_version()
SELECT version, dirty FROM sqllock_migrations;

-- name: clear_version()
DELETE FROM sqllock_migrations WHERE version >= -1;

-- name: write_version(version)
INSERT INTO sqllock_migrations (version, dirty) VALUES (:version, FALSE);
