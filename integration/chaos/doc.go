// Package chaos is the fault harness.
//
// "make chaos" runs three worker processes for each strategy on each database, with a TTL of 2 s and a reaper
// every 100 ms. They take every kind of lease, take txlocks on the same keys, take locks inside DoTx and
// TxMiddleware handlers, lead, run added and stored jobs, store and remove schedules, and submit orders. Those
// on uniquekey also enqueue and run tasks. Workers deliberately ignore the end of their lease, as a frozen
// process would. Throughout, other callers make the public calls and cancel them at seeded moments. A seeded
// schedule injects:
//
//   - kill -9 and SIGSTOP of holders, of waiters, inside guarded transactions and inside txlocks;
//   - an exhausted pool, and a burst of cancelled calls, neither of which may cost a lease that is held
//     meanwhile;
//   - through a proxy: silent drop, one-way drop, reset, delay and lost replies;
//   - terminated sessions, and a server or PgBouncer killed and restarted, under a frozen holder;
//   - a server that refuses more connections, except behind PgBouncer;
//   - on Postgres, with only the jobs running, the database's clock set up to a day ahead and then corrected;
//   - a Postgres standby promoted, in sync and lagging, and a client pointed at a MySQL replica;
//   - a Redis restarted empty, a Redlock server down, and a ZooKeeper leader killed.
//
// It checks that read-modify-write under the guard, a txlock or a handler's lock makes one linearizable history
// (porcupine), that no acknowledged update is lost, that tokens rise, that holds which ended without ErrLost
// never overlap, be they uniquekey leases or txlocks, that no update, tick or order has its effect twice, and
// that every tick is accounted for, except those of a schedule that comes and goes. For tasks, it checks that a
// run sees every request that committed, that no HandleTx effect lands twice, and that two runs of a key never
// overlap, unless a process was frozen or a run had been told to stop. A failure prints its seed, and leaves
// porcupine's picture of a history that is not linearizable. The seed fixes the schedule, not the timing.
//
// On the SQL strategies it also checks progress, after or during each of these:
//
//   - Any fault: every workload moves within TTL + 2 s of its healing.
//   - A step of the clock, forward or back: every job runs within TTL + 2 s.
//   - A holder frozen in a guarded transaction, except on SQLite: every lease workload gets past it while it is
//     still frozen. On Postgres so does a txlock on one key, once a guard has ended that session. Other txlocks
//     and the cancelled calls are paused, as a waiting txlock can block that guard.
//   - A process frozen in a txlock, except on SQLite: the lease workloads on other keys move. No guard ends the
//     transaction, and it commits after the thaw.
//   - Pools of 4 that the application's own transactions keep full: a burst of cancelled calls loses no lease,
//     and no other call gets ErrUnavailable. Every workload moves within 40 s, also after its sessions are
//     terminated.
//   - Transactions of every kind that take random keys, of every kind, in random orders, with reads first and
//     at each isolation level, on pools of 4 and through a small PgBouncer: no call fails, and each kind of
//     transaction moves within 40 s, also after a kill.
//
// Five negative controls show that the harness can fail. It finds lost updates without the guard, and when a
// handler takes its lock without the transaction's context. With a driver that skips the owner check it finds
// two holders, as it does with a txlock in another namespace than the leases. With Handle in place of HandleTx
// it finds an effect that landed twice. "make test" runs them and a short schedule.
package chaos
