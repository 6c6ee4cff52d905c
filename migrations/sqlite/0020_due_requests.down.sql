DROP INDEX IF EXISTS sqllock_task_requests_due;
