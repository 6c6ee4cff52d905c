-- Takes a txlock: the key's fence row, and then its lease row unless that is live. It
-- returns 1 with both. With neither, and the caller's transaction still usable, it
-- returns 2 for a live lease, 3 for a lease row that is newer than the snapshot, and 0
-- if a try has found either row busy. A tag other than -1 labels the holder in pg_locks.
CREATE OR REPLACE FUNCTION sqllock_take_fence(wanted bytea, try boolean, tag int)
RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    started bigint := (extract(epoch FROM statement_timestamp()) * 1000000)::bigint;
    own_limit text := current_setting('lock_timeout');
    fenced boolean := false;
BEGIN
    IF try THEN
        PERFORM set_config('lock_timeout', '50', true);
    END IF;
    -- A transaction that only locked the fence row would miss its predecessor's commit.
    INSERT INTO sqllock_fences (lock_key, expire_time)
    SELECT wanted, started + 60000000 FROM pg_advisory_xact_lock_shared(-1, -1)
    ON CONFLICT (lock_key) DO UPDATE SET expire_time = excluded.expire_time;
    fenced := true;

    INSERT INTO sqllock_locks AS l (lock_key, owner, holder, acquire_time, expire_time) VALUES (wanted, '', '', 0, 0)
    ON CONFLICT (lock_key) DO UPDATE SET owner = '', expire_time = 0 WHERE l.expire_time <= started OR l.owner = 'txlock';
    IF NOT FOUND THEN
        RAISE object_in_use; -- which unlocks both rows
    END IF;
    IF try THEN
        PERFORM set_config('lock_timeout', own_limit, true);
    END IF;
    fenced := tag = -1 OR pg_try_advisory_xact_lock_shared(-2, tag);
    RETURN 1;
EXCEPTION
    WHEN object_in_use THEN
        RETURN 2;
    WHEN serialization_failure THEN
        IF NOT fenced THEN
            RAISE;
        END IF;
        RETURN 3;
    WHEN lock_not_available THEN
        IF NOT try THEN
            RAISE;
        END IF;
        RETURN 0;
END $$;
