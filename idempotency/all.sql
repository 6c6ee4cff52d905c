-- name: forget(key, owner)
DELETE FROM sqllock_requests WHERE request_key = :key AND owner = :owner AND state <> 'done';
