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
//   - lock_wait_seconds: histogram. Measures: The time from asking for a lease or a txlock to the answer.
//   - lock_hold_seconds: histogram. Measures: The time from getting one to its release or loss.
//   - lock_attempts_total: counter. Measures: Calls for a lease or a txlock. Labels: outcome: acquired, busy,
//     failed.
//   - locks_held: gauge. Measures: Leases and txlocks that this process holds.
//   - locks_lost_total: counter. Measures: Leases lost before their work ended.
//   - reaped_rows_total: counter. Measures: Expired rows that the reaper deleted. Labels: table.
//   - transaction_reruns_total: counter. Measures: Transactions whose function was called again. Labels: call:
//     txlock, fence, request, job, task; cause: busy_key, deadlock, stale_snapshot.
//   - job_runs_total: counter. Measures: Attempts at a tick. Consecutive ticks that did not run, and share a
//     record, count once. Labels: name, outcome.
//   - job_lateness_seconds: histogram. Measures: The time from a tick to the start of its first attempt.
//     Labels: name.
//   - job_last_success_timestamp_seconds: gauge. Measures: When a run on this instance last succeeded. Labels:
//     name.
//   - task_runs_total: counter. Measures: Attempts at a task. The instance that takes a task over counts the
//     crash. Labels: kind, outcome: succeeded, failed, timed_out, crashed, stopped, snoozed.
//   - task_run_seconds: histogram. Measures: The time from the start of an attempt to its end. Labels: kind.
//   - task_deaths_total: counter. Measures: Tasks that were given up. Labels: kind.
//   - idempotency_requests_total: counter. Measures: Idempotent calls. Requests without a key are not counted.
//     Labels: outcome: executed, replayed, in_progress, mismatch, unknown, failed. Under TxMiddleware, a
//     status of 400 or above counts as failed.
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
//   - tasks: gauge. Measures: Tasks, counted up to 10,000. A kind that has no tasks has no series. Labels:
//     kind, state: waiting, delayed, running, dead.
//   - tasks_oldest_seconds: gauge. Measures: How long the first waiting task has been due. Labels: kind.
//   - tasks_counted: gauge. Measures: 1 if the scrape has the two metrics above, and otherwise 0.
//
// A scrape waits at most two seconds for the database. Scrapes share one count at a time, which is cancelled
// after a minute or when you close the pool. While a count is slow, they report the one before, if that ended
// within the last 90 seconds. A count that fails is logged to slog.Default, and does not fail the scrape.
package metrics
