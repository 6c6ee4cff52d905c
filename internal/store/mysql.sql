-- MySQL alone reads /*!80000 ... */, and MariaDB alone /*M! ... */.

-- name: probe_version()
-- The second column is false for UTF-16 and its kin, and for swe7.
SELECT @@version, HEX('a@') = '6140';

-- name: probe()
-- Aurora's readers have innodb_read_only without read_only.
SELECT @@read_only NOT IN ('0', 'OFF') OR @@innodb_read_only OR /*!80000 @@transaction_read_only */ /*M! @@tx_read_only */,
       COALESCE(DATABASE(), ''), @@innodb_rollback_on_timeout,
       @@autocommit, @@wait_timeout, @@innodb_lock_wait_timeout, @@sql_mode,
       /*!80000 @@transaction_isolation, @@max_execution_time */ /*M! @@tx_isolation, @@max_statement_time */,
       @@sql_safe_updates, @@sql_big_selects, @@sql_select_limit;

-- name: probe_writers()
/*M! SET STATEMENT sql_big_selects = 1 FOR */ SHOW GLOBAL VARIABLES
WHERE (Variable_name = 'wsrep_provider' AND Value NOT IN ('none', ''))
   OR (Variable_name = 'group_replication_single_primary_mode' AND Value = 'OFF');

-- name: configure()
-- READ COMMITTED takes no gap locks.
SET autocommit = 1, wait_timeout = 2147483, innodb_lock_wait_timeout = 1, sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION',
    /*!80000 transaction_isolation */ /*M! tx_isolation */ = 'READ-COMMITTED',
    /*!80000 max_execution_time */ /*M! max_statement_time */ = 0,
    sql_safe_updates = 0, sql_big_selects = 1, sql_select_limit = 18446744073709551615;

-- name: restore(autocommit, idle, lock_wait, mode, isolation, statement_time, safe_updates, big_selects, select_limit)
SET autocommit = :autocommit, wait_timeout = :idle, innodb_lock_wait_timeout = :lock_wait, sql_mode = :mode,
    /*!80000 transaction_isolation */ /*M! tx_isolation */ = :isolation,
    /*!80000 max_execution_time */ /*M! max_statement_time */ = :statement_time,
    sql_safe_updates = :safe_updates, sql_big_selects = :big_selects, sql_select_limit = :select_limit;

-- name: limit_idle(milliseconds, seconds)
SET wait_timeout = :seconds;

-- name: ping()
SELECT @@read_only NOT IN ('0', 'OFF') OR @@innodb_read_only, CONNECTION_ID();

-- name: clock()
SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6));

-- name: begin()
START TRANSACTION;

-- name: commit()
COMMIT AND NO CHAIN NO RELEASE;

-- name: rollback()
ROLLBACK AND NO CHAIN NO RELEASE;

-- name: end_session(id)
KILL CONNECTION :id;

-- name: read_dirty()
-- For the next statement alone.
SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED;
