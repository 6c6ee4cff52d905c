-- Finds waiting tasks in the order of their requests. A waiting row never expires, and its
-- expire_time, which is far in the future, rises with its request's id. The index has no
-- name, as MySQL has no IF NOT EXISTS for one.
ALTER TABLE sqllock_tasks ADD INDEX (queue, state, due_time, expire_time);
