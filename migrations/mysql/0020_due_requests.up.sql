-- Finds a request that is due behind many that are not. The index has no name, as MySQL has
-- no IF NOT EXISTS for one.
ALTER TABLE sqllock_task_requests ADD INDEX (action, queue, start_time);
