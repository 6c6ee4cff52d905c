-- name: ticket_ahead(own, readers, readers_end, writers, writers_end)
-- The ticket's own time, and then the last ticket ahead in each of the two ranges.
SELECT own,
       (SELECT lock_key FROM sqllock_locks WHERE lock_key > :writers AND lock_key < :writers_end
          AND expire_time > now AND acquire_time <= coalesce(own, now) ORDER BY lock_key DESC LIMIT 1),
       (SELECT lock_key FROM sqllock_locks WHERE lock_key > :readers AND lock_key < :readers_end
          AND expire_time > now AND acquire_time <= coalesce(own, now) ORDER BY lock_key DESC LIMIT 1)
FROM (SELECT TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) AS now,
             (SELECT acquire_time FROM sqllock_locks WHERE lock_key = :own
                AND expire_time > TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6))) AS own) AS ticket;
