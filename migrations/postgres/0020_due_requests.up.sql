-- Finds a request that is due behind many that are not.
CREATE INDEX IF NOT EXISTS sqllock_task_requests_due ON sqllock_task_requests (queue, start_time, id) WHERE action IN ('enqueue', 'ring');
