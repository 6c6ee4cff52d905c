package cron

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/scheduler"
)

// handle gives a kind a function that succeeds, and reports its runs.
func (in *instance) handle(kind string, opts ...scheduler.JobOption) <-chan scheduler.Run {
	runs := make(chan scheduler.Run, 1000)
	require.NoError(in.t, in.Handle(kind, func(_ context.Context, run scheduler.Run) error { runs <- run; return nil }, opts...))
	return runs
}

func (in *instance) store(name, kind, spec, arg string) {
	in.t.Helper()
	require.NoError(in.t, in.Schedule(in.t.Context(), scheduler.Entry{Name: name, Kind: kind, Spec: spec, Arg: arg}))
}

func (in *instance) jobs() []scheduler.Job {
	in.t.Helper()
	jobs, err := in.Jobs(in.t.Context())
	require.NoError(in.t, err)
	return jobs
}

// transact ends a transaction of the application's own with end.
func (in *instance) transact(end func(*sql.Tx) error, fn func(*sql.Tx) error) {
	in.t.Helper()
	tx, err := in.BeginTx(in.t.Context(), nil)
	require.NoError(in.t, err)
	defer tx.Rollback()
	require.NoError(in.t, fn(tx))
	require.NoError(in.t, end(tx))
}

// overdueSince leaves every job's row as it would be had nobody run tick or any after it.
func (in *instance) overdueSince(tick time.Time) {
	in.MustExec(in.t, "UPDATE sqllock_jobs SET last_tick = ?, expire_time = ?", tick.Add(-time.Second).UnixMicro(), tick.Add(30*24*time.Hour).UnixMicro())
}

func TestStoredByAProcessThatRunsNothing(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		const arg = "it's \x00\xff 🔥"
		operator, digests := newInstance(t, tg), newInstance(t, tg)
		operator.MustExec(t, "CREATE TABLE invoices (tenant VARCHAR(16), tick BIGINT)")
		runs := digests.handle("digest")
		stops := []func() error{digests.start()}
		for range 2 {
			in := newInstance(t, tg)
			require.NoError(t, in.HandleTx("billing", func(ctx context.Context, tx *sql.Tx, run scheduler.Run) error {
				_, err := tx.ExecContext(ctx, in.SQL("INSERT INTO invoices VALUES (?, ?)"), run.Arg, run.Tick.Unix())
				return err
			}))
			stops = append(stops, in.start())
		}
		operator.store("billing:7", "billing", everySecond, "7")
		operator.store("digest:7", "digest", everySecond, arg)
		operator.store("nobody's", "unhandled", everySecond, "")
		job := operator.jobs()[1]
		require.Equal(t, []string{"digest:7", "digest", arg}, []string{job.Name, job.Kind, job.Arg})

		run := await.Value(t, runs)
		require.Equal(t, scheduler.Run{Job: "digest:7", Location: time.UTC, Tick: run.Tick, Attempt: 1, Arg: arg}, run)
		require.NoError(t, operator.Unschedule(t.Context(), "digest:7"))
		require.ErrorIs(t, operator.Unschedule(t.Context(), "digest:7"), scheduler.ErrUnknownJob)
		removed := time.Now()
		operator.await("billing:7", len(operator.history("billing:7"))+3, scheduler.Succeeded)
		for _, stop := range stops {
			require.NoError(t, stop())
		}

		require.Len(t, operator.jobs(), 2)
		kept := operator.history("digest:7")
		require.Len(t, with(kept, scheduler.Succeeded), 1+len(runs))
		require.False(t, kept[len(kept)-1].LastTick.After(removed), "%+v", kept)
		require.Empty(t, operator.history("nobody's"))
		billed := operator.history("billing:7")
		requireAccounted(t, billed, time.Second)
		for _, count := range []string{"count(*)", "count(DISTINCT tick)"} {
			require.Len(t, with(billed, scheduler.Succeeded), int(operator.Int(t, "SELECT "+count+" FROM invoices WHERE tenant = '7'")))
		}
	})
}

func TestStoredInATransaction(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		app, worker := newInstance(t, tg), newInstance(t, tg)
		runs := worker.handle("k")
		worker.start()
		store := func(name string) func(*sql.Tx) error {
			return func(tx *sql.Tx) error {
				return app.ScheduleIn(t.Context(), tx, scheduler.Entry{Name: name, Kind: "k", Spec: everySecond})
			}
		}
		remove := func(tx *sql.Tx) error { return app.UnscheduleIn(t.Context(), tx, "committed") }
		app.transact((*sql.Tx).Rollback, store("rolled back"))
		app.transact((*sql.Tx).Commit, store("committed"))
		require.Equal(t, "committed", await.Value(t, runs).Job)
		require.Len(t, app.jobs(), 1)

		runsOn := func() { worker.await("committed", len(worker.history("committed"))+1, scheduler.Succeeded) }
		app.transact((*sql.Tx).Rollback, func(tx *sql.Tx) error {
			err := remove(tx)
			if tg.Kind != target.SQLite { // where the transaction has the one write lock
				runsOn()
			}
			return err
		})
		runsOn()

		app.transact((*sql.Tx).Commit, remove)
		require.Empty(t, app.jobs())
		await.Until(t, "its rows have gone", func() bool {
			return app.Int(t, "SELECT (SELECT count(*) FROM sqllock_jobs) + (SELECT count(*) FROM sqllock_schedules)") == 0
		})
		require.Empty(t, app.history("rolled back"))
	})
}

func TestStoredScheduleChanges(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		operator, worker := newInstance(t, tg), newInstance(t, tg)
		spec, tick := daily(10 * time.Minute)
		operator.store("j", "k", spec, "old")
		operator.overdueSince(tick)
		operator.store("j", "k", spec, "old")
		require.Equal(t, tick, operator.jobs()[0].Next, "storing it again cost it a tick")

		// A tick of the new spec that came during the change would take the old one's place.
		inHalfAnHour := time.Now().UTC().Add(30 * time.Minute).Minute()
		operator.store("j", "k", fmt.Sprintf("%d * * * *", inHalfAnHour), "new")
		runs := worker.handle("k")
		worker.start()
		run := await.Value(t, runs)
		require.Equal(t, "new", run.Arg)
		require.Equal(t, tick, run.Tick, "the old spec's overdue tick")

		changed := time.Now().Truncate(time.Second)
		operator.store("j", "k", everySecond, "new")
		require.True(t, await.Value(t, runs).Tick.After(changed))

		operator.store("j", "k", rarely, "new")
		require.Equal(t, 29, operator.jobs()[0].Next.Day())
	})
}

// Instances stop reading the overdue jobs that they have no function for.
func TestOverdueScheduleIsGivenAnotherKind(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		operator, worker := newInstance(t, tg), newInstance(t, tg)
		spec, tick := daily(10 * time.Minute)
		operator.store("j", "misspelt", spec, "")
		operator.overdueSince(tick)
		runs := worker.handle("k")
		worker.add("clock", everySecond)
		worker.start()
		worker.await("clock", 2, scheduler.Succeeded)

		operator.store("j", "k", spec, "")
		require.Equal(t, tick, await.Value(t, runs).Tick)
	})
}

// The tenant leaves paused, with overdue ticks and a run that is waiting. In a
// transaction it comes back before any instance has seen it go.
func TestTenantComesBack(t *testing.T) {
	t.Parallel()
	entry := scheduler.Entry{Name: "j", Kind: "k", Spec: everySecond}
	for name, leaveAndReturn := range map[string]func(*instance){
		"at once": func(in *instance) {
			require.NoError(in.t, in.Unschedule(in.t.Context(), "j"))
			require.NoError(in.t, in.Schedule(in.t.Context(), entry))
		},
		"in transactions": func(in *instance) {
			in.transact((*sql.Tx).Commit, func(tx *sql.Tx) error { return in.UnscheduleIn(in.t.Context(), tx, "j") })
			in.transact((*sql.Tx).Commit, func(tx *sql.Tx) error { return in.ScheduleIn(in.t.Context(), tx, entry) })
		},
	} {
		t.Run(name, func(t *testing.T) {
			target.EachDatabase(t, func(t *testing.T, tg target.Target) {
				in := newInstance(t, tg)
				require.NoError(t, in.Schedule(t.Context(), entry))
				old := time.Now().Add(-time.Minute).Truncate(time.Second)
				require.NoError(t, in.Rerun(t.Context(), "j", old))
				require.NoError(t, in.Pause(t.Context(), "j"))
				in.MustExec(t, "UPDATE sqllock_jobs SET last_tick = ?", old.UnixMicro())

				left := time.Now().Truncate(time.Second)
				leaveAndReturn(in)
				runs := in.handle("k", scheduler.WithCatchUp(100, time.Hour))
				in.start()
				run := await.Value(t, runs)
				require.True(t, run.Tick.After(left), run)
				require.Equal(t, run.Tick, in.history("j")[0].Tick)
			})
		})
	}
}

func TestRunOfAnUnscheduledJobEndsAndIsNotRetried(t *testing.T) {
	t.Parallel()
	for name, comesBack := range map[string]bool{"gone": false, "back": true} {
		t.Run(name, func(t *testing.T) {
			target.EachDatabase(t, func(t *testing.T, tg target.Target) {
				in := newInstance(t, tg)
				started, finish := make(chan struct{}, 2), make(chan struct{})
				require.NoError(t, in.Handle("k", func(context.Context, scheduler.Run) error {
					started <- struct{}{}
					select {
					case <-finish:
					case <-t.Context().Done():
					}
					return errors.New("its own error")
				}, scheduler.WithRetries(1, time.Hour)))
				in.store("j", "k", rarely, "")
				require.NoError(t, in.RunNow(t.Context(), "j"))
				in.start()
				await.Value(t, started)

				require.NoError(t, in.Unschedule(t.Context(), "j"))
				if comesBack {
					in.store("j", "k", rarely, "")
				}
				close(finish)
				require.Equal(t, []scheduler.Outcome{scheduler.Failed}, outcomes(in.await("j", 1, scheduler.Failed)))
			})
		})
	}
}

// One process has read a new schedule and is about to make its job, when another removes it.
func TestUnscheduledWhileItsJobIsBeingMade(t *testing.T) {
	tg := onPostgres(t)
	operator := newInstance(t, tg)
	operator.MustExec(t, `CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN
		IF current_setting('application_name') = 'slow' THEN PERFORM pg_advisory_xact_lock(1); END IF;
		RETURN NEW; END$$`)
	operator.MustExec(t, "CREATE TRIGGER stall BEFORE INSERT ON sqllock_jobs FOR EACH ROW EXECUTE FUNCTION stall()")
	operator.transact((*sql.Tx).Commit, func(tx *sql.Tx) error {
		return operator.ScheduleIn(t.Context(), tx, scheduler.Entry{Name: "j", Kind: "k", Spec: everySecond})
	})
	tg.Server = tg.Server.With("application_name", "slow")
	slow := newInstance(t, tg)

	var paused <-chan error
	operator.transact((*sql.Tx).Commit, func(tx *sql.Tx) error {
		_, err := tx.Exec("SELECT pg_advisory_xact_lock(1)")
		require.NoError(t, err)
		paused = await.Go(func() error { return slow.Pause(t.Context(), "j") })
		await.Until(t, "it has stalled", func() bool {
			return operator.Int(t, "SELECT count(*) FROM pg_stat_activity WHERE usename = current_user AND wait_event = 'advisory'") > 0
		})
		return operator.Unschedule(t.Context(), "j")
	})
	require.ErrorIs(t, await.Value(t, paused), scheduler.ErrUnknownJob)
	require.Empty(t, operator.jobs())
}

func TestAddedJobIsDeleted(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		operator, worker := newInstance(t, tg), newInstance(t, tg)
		for _, name := range []string{"by the operator", "by the worker", "still in the code"} {
			worker.add(name, everySecond)
		}
		worker.start()
		worker.await("by the operator", 1, scheduler.Succeeded)

		require.NoError(t, worker.Remove("by the operator"))
		require.NoError(t, operator.Unschedule(t.Context(), "by the operator"))
		require.NoError(t, worker.Unschedule(t.Context(), "by the worker"))
		require.NoError(t, operator.Unschedule(t.Context(), "still in the code"))
		worker.await("still in the code", len(worker.history("still in the code"))+1, scheduler.Succeeded)
		jobs := operator.jobs()
		require.Len(t, jobs, 1)
		require.Equal(t, "still in the code", jobs[0].Name)
		require.NotEmpty(t, operator.history("by the operator"))
	})
}

func TestStoredScheduleOverrulesAnAddedOne(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		operator, worker := newInstance(t, tg), newInstance(t, tg)
		runs := worker.add("j", rarely)
		worker.start()
		operator.awaitSpec("j", rarely)
		operator.store("j", "k", everySecond, "stored")
		require.Equal(t, "stored", await.Value(t, runs).Arg)
	})
}

func TestStoredScheduleLimits(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		largest := strings.Repeat("x", scheduler.MaxArg)
		for cause, e := range map[string]scheduler.Entry{
			"job name":       {Kind: "k", Spec: rarely},
			"kind":           {Name: "j", Spec: rarely},
			"often":          {Name: "j", Kind: "k", Spec: "often"},
			"over the limit": {Name: "j", Kind: "k", Spec: rarely, Arg: largest + "x"},
		} {
			require.ErrorContains(t, in.Schedule(t.Context(), e), cause)
		}
		require.Empty(t, in.jobs())
		in.store("j", "k", rarely, largest)
		require.Equal(t, largest, in.jobs()[0].Arg)
	})
}
