-- name: advisory_held(key, id, name, session, noted)
SELECT IS_USED_LOCK(:name) <=> :session;

-- name: anchor_held(key, id, name, session, noted)
SELECT (SELECT count(*) FROM sqllock_anchors WHERE lock_key = :key) >
       (SELECT count(*) FROM sqllock_anchors WHERE lock_key = :key FOR UPDATE SKIP LOCKED);

-- name: describe()
SELECT IF(VERSION() LIKE '%MariaDB%', 'MariaDB', 'MySQL'), VERSION(),
       @@innodb_flush_log_at_trx_commit IN (1, 3) AND (NOT @@log_bin OR @@sync_binlog = 1),
       CONCAT('innodb_flush_log_at_trx_commit=', @@innodb_flush_log_at_trx_commit, IF(@@log_bin, CONCAT(' sync_binlog=', @@sync_binlog), ''));
