// Package metrics turns sqllock's hooks, and the depth of a task queue, into Prometheus
// metrics. Pass [Prometheus] to sqllock.Open. The rest is for a program that makes the parts itself.
//
// # Without a client
//
// A program that makes the parts itself connects a collector to each:
//
//	collector := metrics.New()
//	prometheus.MustRegister(collector)
//
//	db := pgdb.New(pool, collector.ForHandle())
//	locker, err := lock.New(uniquekey.New(db), lock.WithHook(collector.Lock))
//	cron, err := scheduler.New(db, locker, scheduler.WithHook(collector.Job))
//	once, err := idempotency.New(db, idempotency.WithHook(collector.Request))
//	queue, err := tasks.New(db, locker, tasks.WithHook(collector.Task))
//	prometheus.MustRegister(metrics.QueueDepth(queue))
//
// # The metrics
//
// Each instance counts only what it did itself. Every name starts with sqllock_.
//
//   - lock_wait_seconds (histogram): The time from asking for a lease or a txlock to the answer.
//   - lock_hold_seconds (histogram): The time from getting one to its release or loss.
//   - lock_attempts_total (counter): Calls for a lease or a txlock. Its label outcome is one of acquired, busy,
//     failed.
//   - locks_held (gauge): Leases and txlocks that this process holds.
//   - locks_lost_total (counter): Leases lost before their work ended.
//   - reaped_rows_total (counter): Expired rows that the reaper deleted. Its label is table.
//   - transaction_reruns_total (counter): Transactions whose function was called again. Its labels are call
//     (txlock, fence, request, job or task) and cause (busy_key, deadlock or stale_snapshot).
//   - job_runs_total (counter): Attempts at a tick. Consecutive ticks that did not run, and share a record,
//     count once. Its labels are name and outcome.
//   - job_lateness_seconds (histogram): The time from a tick to the start of its first attempt. Its label is
//     name.
//   - job_last_success_timestamp_seconds (gauge): When a run on this instance last succeeded. Its label is name.
//   - task_runs_total (counter): Attempts at a task. The instance that takes a task over counts the crash. Its
//     labels are kind and outcome (succeeded, failed, timed_out, crashed, stopped or snoozed).
//   - task_run_seconds (histogram): The time from the start of an attempt to its end. Its label is kind.
//   - task_deaths_total (counter): Tasks that were given up. Its label is kind.
//   - idempotency_requests_total (counter): Idempotent calls. Requests without a key are not counted. Its label
//     outcome is one of executed, replayed, in_progress, mismatch, unknown, failed. Under TxMiddleware, a status
//     of 400 or above counts as failed.
//
// sqllock cannot see a transaction of your own end, so a txlock in one is left out of locks_held and
// lock_hold_seconds. The name of a stored schedule is its kind.
//
// Keys never become labels. To tell groups of keys apart, give metrics.WithGroup a function of yours. Its
// result becomes a group label on the lock metrics.
//
// # Queue depth
//
// For these metrics, a scrape asks the database about the whole queue. Every instance reports the same
// figures, so combine them with max, not sum. For several clients or queues in one registry, give each a label
// with prometheus.WrapRegistererWith.
//
//   - tasks (gauge): Tasks, counted up to 10,000. A kind that has no tasks has no series. Its labels are kind
//     and state (waiting, delayed, running or dead).
//   - tasks_oldest_seconds (gauge): How long the first waiting task has been due. Its label is kind.
//   - tasks_counted (gauge): 1 if the scrape has the two metrics above, and otherwise 0.
//
// A scrape waits at most two seconds for the database. Scrapes share one count at a time, which is cancelled
// after a minute or when you close the pool. While a count is slow, they report the one before, if that ended
// within the last 90 seconds. A count that fails is logged to slog.Default, and does not fail the scrape.
package metrics
