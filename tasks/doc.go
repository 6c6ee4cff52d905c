// Package tasks runs one-off jobs that are deduplicated by key, and can be enqueued
// in the caller's transaction.
//
// After a request commits, a run of its key starts that can see everything that the
// request's transaction wrote. A key never runs twice at once. Requests for a key that
// is waiting merge into one run, with the latest payload, and any number that arrive
// during a run cause exactly one more. With [Ordered], nothing merges.
//
// Any process enqueues. Those that call [Queue.Handle] and [Queue.Run] do the work.
//
// # Typed values
//
// A task of a [Kind] whose payload does not decode is dead at once, with the cause. Fields that the type lacks
// are ignored, so a deploy may add some.
//
// # Enqueuing
//
//   - Enqueue: At once. If its context is inside a transaction that sqllock began, such as that of HandleTx,
//     txlock.Do or TxMiddleware, when that commits.
//   - EnqueueIn: When your transaction commits. It accepts the same transactions as fence.Guard.
//   - EnqueueAll, EnqueueAllIn: Likewise, for many requests, which are stored all or none.
//
// Each request is a new row, so enqueuing never waits for another transaction and cannot deadlock one,
// whatever the order of keys. SQLite is the exception, as it has one writer. A process that only enqueues
// needs no handler and no Run.
//
// If Enqueue fails with an outage or a cancellation, the request may have been stored. Repeating it is
// harmless if it has a key and the handler does not mind a second run, or if it has Once.
//
// These are the limits:
//
//   - Kind: 1 to 128 bytes of text.
//   - Key: 1,024 bytes. Each kind has its own keys, within the locker's namespace.
//   - Payload: 1 MiB. On MySQL and MariaDB it must also fit max_allowed_packet, with a third more unless it is
//     ASCII.
//   - Requests in one call: 100,000.
//
// # Delays and Cancel
//
// The database's clock decides, and a delay counts from the call, not from the commit. Cancel and CancelIn
// drop what has not started for a key, including retries. They do not stop a running attempt. If two
// transactions that are open together name one key, either may count as the later, so a Cancel can drop a
// request that was made before it and commits after it. A request that is made after the Cancel has committed
// is never dropped.
//
// # Ordered requests
//
// A request that is delayed or failing holds up its own key only. So does a dead one, which is kept until you
// retry or discard it. A long line for one key costs other keys nothing. Cancel drops the key's whole line,
// except a dead request, which needs Discard. Ordered needs a key, and cannot be combined with Debounce,
// Throttle or Once. Pass it with every request of a key: one without it takes no place in the line.
//
// # Retries
//
// An error, a panic or a timeout is retried 15 times by default, after a second and then twice as long each
// time, up to an hour. Each wait is lengthened at random by up to half. The default timeout is an hour. It
// cancels the context, and the key stays taken until the function returns.
//
// A task that has used up its retries is dead. It is kept with its error and payload for 30 days, or
// WithDeadRetention. Retry runs it again, Discard deletes it, and a new request revives it.
//
// A handler that returns tasks.Permanent(err) makes its task dead at once. One that returns tasks.Snooze(d)
// runs again after d, and uses up no retry, though Task.Attempt counts it. Both roll back the writes of
// HandleTx. A request that came during the attempt still gets its run.
//
// # Crashes
//
// Each instance keeps one lease for all its tasks, with the locker's TTL. It is a uniquekey lease whatever the
// locker's strategy, so a running task occupies no connection. If the instance dies, freezes or is cut off,
// another takes its tasks over within about one TTL. A HandleTx transaction that it left open is ended first,
// which can take half a TTL more. If the database user may not end that session, its task waits until the
// session ends, and a warning is logged.
//
// An instance that loses its lease cancels its handlers' contexts before others can take over. A handler that
// ignores its context, or whose process is frozen, can overlap with its successor, as under any lock. Under
// HandleTx only one of the two commits.
//
// A crash uses up no retry, but a task is dead after its third. New requests neither reset that count nor
// revive such a task; Retry does. An instance runs tasks that have crashed twice one at a time, so a task that
// kills its process does not take the others with it. A HandleTx that loses only its connection is retried as
// after an error, and at least twice.
//
// For a backlog of quick HandleTx tasks, an instance claims up to 256 ahead of its workers. They count as
// running, so a crash counts for them too. A task that has crashed is not claimed ahead again.
//
// # Workers
//
// An instance runs up to 256 tasks at once, or WithWorkers(n), and takes only the kinds that it has handlers
// for. Tasks of HandleTx hold a connection each, so they also share a part of the pool with jobs, and run one
// at a time on SQLite. A task that is claimed ahead of them is started within half a second, or given back.
//
// Two options of a handler limit its kind on all instances together. WithClusterLimit(n) limits how many tasks
// run at once. WithRate(n, per) limits how often they start, evenly spaced, and a task that waits for its turn
// occupies no worker.
//
// Kinds with work to do share the workers equally. A worker is kept for each idle kind, up to a quarter of
// them but at least one, so a backlog in one kind does not hold up another. Within a kind, tasks start in the
// order in which they came due, and those that came due together in the order of their requests.
//
// When the context of Run ends, it starts no more tasks and waits for the running ones. After 30 seconds, or
// WithGrace(d), it cancels their contexts. A task that is stopped this way runs again elsewhere, and uses up
// no retry.
//
// An idle instance asks the database once a second, and more often after any activity. It hears at once of a
// request from its own Queue. It hears at once of any other on Postgres with pgx, unless a transaction pooler
// is in between. For that it keeps one of sqllock's own connections, for LISTEN.
//
// # Looking and mending
//
//   - Get: Says what became of a key. One that is done or cancelled is remembered for a day, with its time and
//     attempts.
//   - Counts: Gives the waiting, delayed, running and dead tasks of each kind, and the age of the oldest.
//   - List: Gives the tasks in one state, without their payloads.
//   - Pause, Resume: Keep every instance from starting a kind, and undo that. Running tasks go on, and
//     requests are taken as usual.
//   - RetryAll, DiscardAll: Act on all of a kind's dead tasks.
//   - RetryIf, DiscardIf: Act on a dead task only if it has not run since you looked.
//
// WithHook is told how each attempt ended. In a unit test, Advance(0) drains the queue.
//
// Requests for a kind that no instance handles are kept until one does.
package tasks
