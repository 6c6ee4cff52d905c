-- MySQL alone reads /*!80000 ... */, and MariaDB alone /*M! ... */.

-- name: probe()
SELECT @@read_only NOT IN ('0', 'OFF'), COALESCE(DATABASE(), ''), @@innodb_rollback_on_timeout,
       @@autocommit, @@wait_timeout, @@innodb_lock_wait_timeout, @@sql_mode,
       /*!80000 @@transaction_isolation, @@max_execution_time */ /*M! @@tx_isolation, @@max_statement_time */;

-- name: probe_writers()
SHOW GLOBAL VARIABLES
WHERE (Variable_name = 'wsrep_provider' AND Value NOT IN ('none', ''))
   OR (Variable_name = 'group_replication_single_primary_mode' AND Value = 'OFF');

-- name: configure()
-- READ COMMITTED takes no gap locks.
SET autocommit = 1, wait_timeout = 2147483, innodb_lock_wait_timeout = 1, sql_mode = 'STRICT_ALL_TABLES',
    /*!80000 transaction_isolation */ /*M! tx_isolation */ = 'READ-COMMITTED',
    /*!80000 max_execution_time */ /*M! max_statement_time */ = 0;

-- name: restore(autocommit, idle, lock_wait, mode, isolation, statement_time)
SET autocommit = :autocommit, wait_timeout = :idle, innodb_lock_wait_timeout = :lock_wait, sql_mode = :mode,
    /*!80000 transaction_isolation */ /*M! tx_isolation */ = :isolation,
    /*!80000 max_execution_time */ /*M! max_statement_time */ = :statement_time;

-- name: limit_idle(milliseconds, seconds)
SET wait_timeout = :seconds;

-- name: ping()
SELECT @@read_only NOT IN ('0', 'OFF'), CONNECTION_ID();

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
