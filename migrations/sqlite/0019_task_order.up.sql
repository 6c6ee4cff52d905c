-- Finds waiting tasks in the order of their requests. A waiting row never expires, and its
-- expire_time, which is far in the future, rises with its request's id.
CREATE INDEX IF NOT EXISTS sqllock_tasks_order ON sqllock_tasks (queue, due_time, expire_time) WHERE state = 'waiting';
