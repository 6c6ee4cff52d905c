DROP FUNCTION IF EXISTS sqllock_wait_anchor(bytea, boolean, bigint);
DROP FUNCTION IF EXISTS sqllock_wait_advisory(bigint, boolean, bigint);
