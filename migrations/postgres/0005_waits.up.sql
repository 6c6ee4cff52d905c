-- Bounded waits for a lock. A timeout caught here neither aborts the
-- transaction nor reaches the server's log. The SET clause restores
-- lock_timeout on return.

CREATE OR REPLACE FUNCTION sqllock_wait_anchor(wanted bytea, shared boolean, milliseconds bigint)
RETURNS boolean LANGUAGE plpgsql SET lock_timeout = 0 AS $$
BEGIN
    PERFORM set_config('lock_timeout', milliseconds::text, true);
    IF shared THEN
        PERFORM FROM sqllock_anchors WHERE lock_key = wanted FOR SHARE;
    ELSE
        PERFORM FROM sqllock_anchors WHERE lock_key = wanted FOR UPDATE;
    END IF;
    RETURN FOUND;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

-- For a session that holds no other advisory lock.
CREATE OR REPLACE FUNCTION sqllock_wait_advisory(wanted bigint, shared boolean, milliseconds bigint)
RETURNS boolean LANGUAGE plpgsql SET lock_timeout = 0 AS $$
BEGIN
    PERFORM set_config('lock_timeout', milliseconds::text, true);
    IF shared THEN
        PERFORM pg_advisory_lock_shared(wanted);
    ELSE
        PERFORM pg_advisory_lock(wanted);
    END IF;
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    -- The lock can be granted just as the timeout fires.
    PERFORM pg_advisory_unlock_all();
    RETURN false;
END $$;
