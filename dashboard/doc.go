// Package dashboard serves a status page: what needs attention, who holds which lock,
// and what became of jobs, tasks and idempotent requests.
//
// Mount the handler under any prefix that ends in a slash, with or without
// [http.StripPrefix]. It keeps no goroutine, connection or lease between requests, and
// writes to the database only for a POST from a caller with [Write] access.
//
// # Addresses
//
// The handler does not know its prefix, and goes by the last element of the path, so it takes
// /admin/sqllock/anything/ for another prefix and shows the overview. For a 404 there, register
// /admin/sqllock/{$} and /admin/sqllock/{page} instead.
//
// # Options
//
//   - WithNamespace(name): The namespace to show when the address names none. Give it your application's.
//   - WithLogger(l): Where changes are logged. The default is the logger of the database handle.
//   - WithUser(fn): Names the caller in that log. The default is the user of basic authentication.
//   - WithRedaction(fn): Rewrites each error text, and each of the doctor's findings, before it is shown. By
//     default, readers see it as it was stored.
//
// # What the words mean
//
//   - A job is overdue when a tick has been due for a minute without being started or skipped, and the job is
//     not paused.
//   - A job or a kind has no live instance when no running scheduler or queue has a function for it. One that
//     was killed counts as live for one TTL, and at least ten seconds. A job that another scheduler starts, as
//     under "sqllock run --schedule", never has one.
//   - A run's instance is gone when its lock is no longer in the database, and no other instance has recorded
//     the crash. That takes up to a TTL, and at least 30 s for a job on forupdate or advisory. A wrapped job
//     that locks in Redis or ZooKeeper is wrongly shown so.
//   - A failure stays on the overview until the job has succeeded again and the failure is a day old. Jobs
//     that have not succeeded again are listed first.
//   - A kind of task has a backlog when its oldest task has waited a minute for a worker.
//   - The longest-held locks leave out keys that start with sqllock:, as the library holds some of its own for
//     good.
//   - Waiters and modes are as in "sqllock ls": a call that queues in memory behind its own process's holder
//     is not counted, and a semaphore shows as exclusive while only its first permit is held.
//   - A sqllock:tasks:… lease shows that an instance of a task queue is alive. It has no namespace, whatever
//     the queue's.
//
// The overview counts one namespace. Its headline says which, and it links to the others.
//
// The namespace, as ns, and every filter are in the address, so a view can be shared. In the default
// namespace, the locks of every namespace are listed, as in "sqllock ls". Ticks are shown in their job's zone
// and other times in UTC, and how long ago they were is by the clock of the serving host. Searches ignore case
// and surrounding spaces.
//
// A page refreshes itself in place every five seconds, unless its tab is hidden. The "Live" button pauses
// that. If a refresh fails, a banner says how old the page is. Everything else works without JavaScript.
//
// # Safety
//
//   - Reading writes nothing: it takes no lock, and does not start the reaper.
//   - Each change is a POST, and is logged with the user, the address and what it acted on.
//   - A change is made from a page that shows its subject, and applies to exactly that, once. If the lock has
//     another holder by then, the task or request has run again, such a run has been asked for, or the pause
//     is a later one, it is refused and the page shows what is there now. Settle first shows the response as a
//     retry will get it.
//   - A POST from another site is refused by http.CrossOriginProtection. A proxy in front should pass the Host
//     header on.
//   - Payloads, the arguments of stored schedules and stored responses are never shown. Keys, labels and error
//     texts are.
//   - Those texts are escaped, with invisible characters and stray bytes spelled out. The content security
//     policy allows only the page's own files, and no framing.
//
// # Limits
//
// All of a handler's pages take turns on one of sqllock's own connections, which is closed after each unless a locker
// keeps it. A change takes what the same call from Go would. A request that has not had its answer from the
// database in ten seconds gets an error page. The pool must allow two connections.
//
//   - A page: 50 rows.
//   - Tasks: 1,000 of each kind and state are counted and listed. Paging needs a kind. A search finds any
//     whole key, and looks through 200,000 for a part of one. The time grows with the number of kinds.
//   - Failures: The time grows with the number of jobs that have one in their history, and not with the number
//     of records. If tens of thousands do, as after an outage, the overview can take a second or two.
//   - Unknown outcomes: All are read for each page, so the time grows with their number.
//   - Namespaces: The menu and the overview name the first 50 that have locks, jobs, tasks or unsettled
//     requests. Type any other.
//   - The list of namespaces and the doctor's findings: They may be 30 s old.
//   - The result for settle: A form of 1 MiB, with line ends stored as LF. For anything else, use "sqllock
//     requests settle".
//
// # Building your own
//
// The page and the command read through calls that you can use too. None of them writes. scheduler.Manage and
// tasks.Manage need only a handle and a namespace.
//
//   - admin.Find, admin.LongestHeld, admin.Holders: A page of locks, or one key's holders.
//   - admin.Namespaces, admin.Inspect: The namespaces, and the doctor's checks that only read.
//   - Scheduler.Find, Failures, History: A page of jobs with their recent records, each job's latest failure,
//     and one job's records.
//   - Queue.Counts, List, Search: Tasks.
//   - idempotency.List, Namespaces: Unsettled requests, and the namespaces that have any, without a guard.
//
// To change only what you have shown, use admin.Eviction.IfVersion, RunNowIf, RerunIf, ResumeIf, tasks.AsOf,
// RetryIf, DiscardIf, SettleIf and ForgetIf.
package dashboard
