DROP INDEX IF EXISTS sqllock_tasks_order;
