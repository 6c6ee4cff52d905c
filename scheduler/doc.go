// Package scheduler runs each tick of a cron job once across processes, and
// keeps a record of every tick, run or not.
//
// Every instance adds the same jobs, or handles the same kinds of stored schedule,
// and calls [Scheduler.Run]. A tick is claimed in the database by its job and its scheduled time, and the database's clock
// says when it is due.
//
// While a job runs, its instance holds a lease from the locker, and "TTL" means that locker's. A job's name
// is 1 to 255 bytes of UTF-8. Lockers with different namespaces have separate jobs.
//
// # Schedules
//
//   - "30 2 * * 1-5": Minute, hour, day of month, month and weekday. Months and weekdays may be names, and
//     Sunday is 0 or 7.
//   - "*/10 * * * * *": The same, with seconds first.
//   - "0 0 L * *", "0 0 L-3 * *": The last day of the month, and three days before it.
//   - "0 0 15W * *", "0 0 LW * *": The day from Monday to Friday that is nearest the 15th within its month,
//     and the month's last such day.
//   - "0 10 * * MON#1", "0 10 * * FRIL": The month's first Monday, and its last Friday.
//   - @hourly, @daily, @midnight, @weekly, @monthly, @yearly, @annually: As in cron.
//   - "@every 90s": An interval of whole seconds. It is counted from 1970, so that all instances agree.
//   - "CRON_TZ=America/New_York @daily": Any of these in that zone. The default is UTC, never the host's zone.
//
// As in classic cron, a day matches if either the day of month or the weekday matches. If one of those two
// fields starts with "*", both must match. A month that lacks the day, as with 31, 31W or MON#5, has no tick.
// Add returns an error for a spec that is malformed or would never fire. In a container without zone files,
// import time/tzdata.
//
// When the clocks change for daylight saving, a job with fixed hours still runs exactly once. If its time is
// skipped, it runs at the moment of the change. If its time is repeated, it runs the first time round. A job
// whose hour field starts with "*", or lists all 24 hours, follows real time instead.
//
// # Specs from other schedulers
//
// Five fields are always read as in a crontab. Most specs from Quartz and Spring work as they are, as does a
// seventh field of "*". EventBridge's cron(0 9 ? * 2 *) is read by EventBridge's rules, so that one is Monday.
// rate(5 minutes) is "@every 5m", and so counts from 1970. The zone is UTC unless you add CRON_TZ=, whatever
// the other scheduler used.
//
// A spec that schedulers read in different ways is refused, and the error says what to write:
//
//   - "0 0 9 ? * 2": Weekday 2 is Monday in Quartz and Tuesday in Spring. Write "0 0 9 ? * MON" or
//     "0 0 9 ? * TUE".
//   - "0 12 * * ? *": EventBridge's six fields start with minutes. Write cron(0 12 * * ? *), or "*" for the "?"
//     if it starts with seconds.
//   - "0 0 9 13 * FRI": With seconds, Spring needs both days to match, and robfig/cron either. Write
//     "0 9 13 * FRI" for either. For both, use "#" or check the day in the job.
//   - "0 0 9 * * */2": The step starts on Monday in Spring, and on Sunday elsewhere. Write MON-SUN/2 or
//     SUN-SAT/2 as the weekday.
//   - "0 9 * * 1/2": The step reaches Sunday in Spring, but not in Kubernetes. Write MON-SUN/2 or MON-SAT/2 as
//     the weekday.
//   - "H/15 * * * *": Only Jenkins knows which time its H stands for. Write "*/15 * * * *".
//   - "0 0 9 * * ? 2030": A schedule has no year. Write "*" for the year, and check Run.Tick in the job.
//
// # What happens to a tick
//
//   - The job returns nil: succeeded.
//   - The job returns an error, or panics: failed. WithRetries(n, backoff) tries up to n more times. The wait
//     doubles each time, up to an hour, and is lengthened at random by up to half. A transactional job is
//     retried by default.
//   - The job returns an error after its WithTimeout(d) has passed: timed_out. WithRetries covers this too.
//   - The process dies, or the job loses its lease: crashed. The tick is not repeated. WithRetries covers this
//     too, and AddTx redoes the tick without it.
//   - A shutdown cuts short a job that is transactional or has retries: stopped. The tick runs again, and uses
//     up nothing.
//   - A shutdown cuts short any other job: crashed, since the tick is lost.
//   - An earlier tick of the job is still running: skipped. AllowOverlap() starts the tick anyway.
//   - The spec has changed, and the tick closely follows the old one's last: skipped. Use Rerun to run it.
//   - The tick is the job's latest, and is overdue by less than a quarter of the job's interval, or an hour if
//     that is longer: it runs late, with one of the outcomes above. WithCatchUp(n, within) runs the latest n
//     overdue ticks, in order.
//   - Any other overdue tick: missed, in one record for consecutive ticks. Use WithCatchUp, or afterwards Rerun.
//   - The job is paused: paused, in one record that is written when the job is resumed. Of the ticks that were
//     overdue before, the latest can still run late, and the others are missed.
//
// A new job starts with its next tick, and does not catch up on earlier ones. While a job is catching up, new
// ticks join its backlog instead of being skipped. A timeout only cancels the job's context, so a job that
// ignores it still counts as running. The other instances notice a crash within 1¼ TTLs.
//
// If a job loses its lease, its context is cancelled. A job that is frozen, or that carries on regardless, can
// overlap the next tick, and only writes made behind the guard are safe from that. If a failover or a restore
// makes the database forget a claim, that tick can run again.
//
// If the database's clock runs ahead and is then set back, jobs resume by themselves and a warning is logged.
// The ticks that ran early do not run again. A step back of under two seconds is simply waited out. A job that
// ran nothing during a step longer than the history period waits for the clock, since its records could have
// been deleted.
//
// # Runs out of order
//
// A run from RunNow counts as a tick. Runs can come out of order, through Rerun, AllowOverlap, or a retry that
// a later run or a RunNow has overtaken. Their periods then overlap, so a flat fee needs a unique key for the
// day or month that it is for. The latest success is remembered after its record has been deleted. A name that
// is unscheduled and comes back has it only while the history does.
//
// # Workers
//
// An instance runs at most 256 jobs at once, or WithWorkers(n). Jobs that hold a transaction also share a part
// of the pool with tasks. Ticks beyond that wait, the oldest first, and are then overdue like any other. If a
// transaction cannot be started, for instance because the server has too many clients, the run is put off for
// up to 5 s at a time. That uses up no attempt. The instance also halves its limit on transactions, and then
// raises it by one each second.
//
// # Stored schedules
//
//   - A scheduler.Kind[T] has Handle, HandleTx, Schedule and ScheduleIn for an argument of type T, as tasks
//     do. A run whose argument does not decode fails with the cause, and is not retried.
//   - HandleTx is to Handle what AddTx is to Add, and both take a job's options. An instance runs only the
//     kinds that it has a function for.
//   - ScheduleIn and UnscheduleIn take a transaction of yours, so that the schedule commits with the tenant.
//     Instances see the change within about two seconds of the commit. Inside a transaction that sqllock
//     began, such as under TxMiddleware, Schedule and Unschedule join it by themselves.
//   - Storing a schedule again as it is changes nothing. A new spec takes over as it does in a deploy: its
//     first tick is skipped if it follows the last run by less than half an interval. A tenant who was billed
//     on 25 February and moves to the 1st is next billed on 1 April. To bill 1 March as well, Rerun it once it
//     has come.
//   - Unschedule lets a run in progress finish, drops pending retries and keeps the history. A name that comes
//     back is not paused, and runs no tick from while it was gone.
//   - Unschedule also deletes a job from Add. Remove it from the code first, since an instance that still has
//     it makes it again.
//   - A stored schedule overrules the spec of an added job with the same name. Arg is up to 64 KiB.
//
// # Exactly once
//
// With AddTx, the job's writes and the record that the tick is complete commit in one transaction, behind the
// guard. Either both happen or neither does, so a crashed tick can safely be redone.
//
// A failure is retried up to 15 times, after a second and then twice as long each time, but no retry is set
// for after the next tick. WithRetries replaces that rule. Another instance redoes a crashed tick, and the
// scheduler gives the tick up after three crashes. If the old process is frozen rather than dead, the redo
// starts one TTL later. The function is also called again after a deadlock or a serialization failure, so keep
// its effects inside tx. On SQLite the transaction blocks every other writer, so the job needs no lease while
// the transaction is open.
//
// A job that opens its own transaction, with pgx, GORM or sqlx, can have the same guarantee. Add it with the
// option scheduler.Transactional(), and call scheduler.Complete(ctx, tx) at the start of the transaction. It
// takes the same transactions as fence.Guard. After that call, the run succeeds only if tx commits, and a run
// that returns nil without calling Complete is recorded as failed. A deadlock or a dropped connection after
// Complete counts as the job's own error, not as a crash, as long as the lease is still held. On SQLite its
// transaction blocks the renewal of that lease, so it must end within a third of a TTL.
//
// # History and control
//
//   - History: Returns a job's records: tick, attempt, instance, start, duration, outcome and error text.
//   - Find: Lists the jobs, with their schedules and next ticks.
//   - Pause, Resume: Stop and restart a job's ticks. A run in progress goes on.
//   - RunNow: Asks for one run outside the schedule, even of a paused job.
//   - Rerun: Asks for one more run of a past tick, even of a paused job, or from before the job existed. The run
//     has that Tick, and OnDemand set. A second rerun of one tick goes on counting its attempts.
//   - RerunMissed: Rerun for each tick of a range that is recorded as missed, skipped or paused and has had no
//     attempt, in order, up to 1,000 at a time.
//   - Schedule, Unschedule: Store or delete a job.
//   - Add, Remove: Change this instance's jobs, before or during Run.
//
// All but Add and Remove act on every instance, and work from any process, also from one that has not added the job and
// never calls Run.
//
// Records are kept for 30 days, or for WithHistory(d). Deleting old records never lets an old tick run again.
// A job that no instance runs is forgotten 30 days after its next tick was due, unless it is paused or stored.
// If it is added again later, it counts as new.
//
// A function given to WithHook is called with each final record that its instance writes. It misses a record
// if the reply to the commit is lost.
//
// # Deploys and shutdown
//
// Instances may know different jobs, as they do during a deploy. If they give one job different schedules:
//
//   - The schedule that a live instance registered last is in force, and every instance follows it from that
//     moment.
//   - A schedule lapses when the last instance that has it stops. If that instance dies, it lapses one TTL
//     later, or 10 s later if the TTL is shorter.
//   - If the new schedule's first tick is more than one and a half intervals after the last run, the old one's
//     next tick still runs. So a nightly job that moves from New York to London loses no night. Where the two
//     intervals differ, the limit is the new one plus half of the old. The old schedule's other overdue ticks
//     are recorded as missed.
//   - The new schedule's first tick is skipped if it follows the last run by less than half an interval. So if
//     you move a daily job from 02:00 to 03:00, and deploy at 02:30, it does not run twice that day.
//
// An instance that cannot read a spec, for instance because its host lacks the zone, logs the cause once.
// doctor and the status page show it too. Run logs a failure and tries again, even when the server is
// read-only or refuses connections. It returns an error if the locker is closed. It also returns one if the
// tables are missing when it starts, or if the locker refuses the database at the first tick.
//
// When the context of Run ends, the scheduler stops in three steps:
//
//  1. It starts no more jobs. It waits for the running ones, and keeps renewing their leases.
//  2. After 30 s, or WithGrace(d), it cancels their contexts.
//  3. A third of a TTL later, it releases the leases of any that still run, and Run returns an error.
//
// With the forupdate strategy, each running job occupies a connection, and jobs that do not fit in the pool
// wait their turn.
//
// # Wrapped jobs
//
// When it is called, a wrapped job picks the tick nearest to the host's clock, and waits until the database
// says that the tick is due. Spec returns the schedule with its zone. You may give that to either library's
// own parser instead, but those parsers skip or repeat a tick when the clocks change.
//
// A wrapped job acts only when it is called. It catches up, and notices crashes, at its next tick. During a
// deploy, each host follows its own spec, and a tick of the old spec that no host calls is missed. When the
// context of a call ends, as at gocron's Shutdown, or its client is closed, a running job has the same grace
// period as under Run. Give gocron a WithStopTimeout that is longer, or it returns while the job still runs.
package scheduler
