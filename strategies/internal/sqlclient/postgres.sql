-- name: ticket_ahead(own, readers, readers_end, writers, writers_end)
-- The ticket's own time, and then the last ticket ahead in each of the two ranges.
SELECT own,
       (SELECT lock_key FROM sqllock_locks WHERE lock_key > :writers::bytea AND lock_key < :writers_end::bytea
          AND expire_time > now AND acquire_time <= coalesce(own, now) ORDER BY lock_key DESC LIMIT 1),
       (SELECT lock_key FROM sqllock_locks WHERE lock_key > :readers::bytea AND lock_key < :readers_end::bytea
          AND expire_time > now AND acquire_time <= coalesce(own, now) ORDER BY lock_key DESC LIMIT 1)
FROM (SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint AS now,
             (SELECT acquire_time FROM sqllock_locks WHERE lock_key = :own::bytea
                AND expire_time > (extract(epoch FROM statement_timestamp()) * 1000000)::bigint) AS own) AS ticket;
