package cron

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/scheduler"
)

// holding runs a statement in a transaction that stays open until release.
func (in *instance) holding(query string) (release func()) {
	tx, err := in.BeginTx(in.t.Context(), nil)
	require.NoError(in.t, err)
	_, err = tx.ExecContext(in.t.Context(), query)
	require.NoError(in.t, err)
	return func() { require.NoError(in.t, tx.Rollback()) }
}

func until(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !condition(); time.Sleep(10 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timed out")
	}
}

// As after a failover to a replica that lags, or a restore.
func TestDatabaseForgetsARun(t *testing.T) {
	t.Parallel()
	for name, forget := range map[string]string{
		"claim": "UPDATE sqllock_jobs SET version = 1",
		"job":   "DELETE FROM sqllock_jobs",
	} {
		t.Run(name, func(t *testing.T) {
			in := newInstance(t, onPostgres(t))
			runs, finish := make(chan scheduler.Run, 1000), make(chan struct{})
			require.NoError(t, in.Add("j", rarely, func(_ context.Context, run scheduler.Run) error {
				runs <- run
				select {
				case <-finish:
				case <-t.Context().Done():
				}
				return nil
			}))
			require.NoError(t, in.RunNow(t.Context(), "j"))
			in.start()
			await.Value(t, runs)
			in.MustExec(t, "DELETE FROM sqllock_runs")
			in.MustExec(t, forget)
			in.add("witness", rarely) // once it exists, the scheduler has read the tables again
			in.awaitSpec("witness", rarely)

			close(finish)
			in.awaitSpec("j", rarely)
			// Ticks fall due, with the version still below the forgotten one.
			in.MustExec(t, "UPDATE sqllock_jobs SET last_tick = 0, version = version + 1")
			in.await("j", 1, scheduler.Missed)
		})
	}
}

func TestClaimThatWaitedIsDroppedAtShutdown(t *testing.T) {
	in := newInstance(t, onPostgres(t))
	runs := in.add("j", rarely)
	require.NoError(t, in.RunNow(t.Context(), "j"))
	release := in.holding("SELECT 1 FROM sqllock_jobs FOR UPDATE")
	stop := in.start()
	until(t, func() bool { return in.Int(t, "SELECT count(*) FROM sqllock_locks") > 0 })
	stopped := make(chan error, 1)
	go func() { stopped <- stop() }()
	until(t, func() bool { return in.Int(t, "SELECT count(*) FROM sqllock_schedulers") == 0 })
	release()
	require.NoError(t, await.Value(t, stopped))
	require.Empty(t, runs)
	require.Equal(t, []scheduler.Outcome{scheduler.Pending}, outcomes(in.history("j")))
}

// A change that its caller gave up on could otherwise land after the caller's next one.
func TestAbandonedChangeIsNotMade(t *testing.T) {
	in := newInstance(t, onPostgres(t))
	in.add("j", rarely)
	require.NoError(t, in.Resume(t.Context(), "j"))
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, in.Pause(ended, "j"), context.Canceled)
	require.NoError(t, in.RunNow(t.Context(), "j"))
	jobs, err := in.Jobs(t.Context())
	require.NoError(t, err)
	require.False(t, jobs[0].Paused)
}

// ownTx writes an effect in a transaction of the job's own, whether or not ctx has ended.
func (in *instance) ownTx(ctx context.Context, end func(*sql.Tx) error) error {
	ctx = context.WithoutCancel(ctx)
	tx, err := in.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := scheduler.Complete(ctx, tx); err != nil {
		return err
	}
	if _, err := tx.ExecContext(ctx, "INSERT INTO effects VALUES (1)"); err != nil {
		return err
	}
	return end(tx)
}

// The job commits just as the scheduler, having given up on it, would record a crash.
func TestAbandonedTransactionLandsOnce(t *testing.T) {
	in := newInstance(t, onPostgres(t), scheduler.WithGrace(0))
	in.MustExec(t, "CREATE TABLE effects (n BIGINT)")
	started, returned := make(chan struct{}), make(chan struct{})
	late, wake := context.WithCancel(t.Context())
	defer wake()
	require.NoError(t, in.Add("j", rarely, func(ctx context.Context, run scheduler.Run) error {
		if run.Attempt == 1 {
			close(started)
			defer close(returned)
			<-late.Done()
		}
		return in.ownTx(ctx, (*sql.Tx).Commit)
	}, scheduler.Transactional()))
	require.NoError(t, in.RunNow(t.Context(), "j"))
	stop := in.start()
	await.Value(t, started)

	release := in.holding("LOCK sqllock_jobs IN SHARE MODE") // lets a change read, but not write
	stopped := make(chan error, 1)
	go func() { stopped <- stop() }()
	until(t, func() bool {
		return len(stopped) > 0 || in.Int(t, `SELECT count(*) FROM pg_stat_activity
			WHERE datname = current_database() AND wait_event_type = 'Lock' AND query LIKE 'INSERT INTO sqllock_jobs%'`) > 0
	})
	wake()
	await.Value(t, returned)
	release()
	require.ErrorContains(t, await.Value(t, stopped), "ignored its context")

	in.start()
	in.await("j", 1, scheduler.Succeeded)
	require.EqualValues(t, 1, in.Int(t, "SELECT count(*) FROM effects"))
}

func TestUncommittedTransactionIsNoSuccess(t *testing.T) {
	target.EachDatabase(t, func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		in.MustExec(t, "CREATE TABLE effects (n BIGINT)")
		require.NoError(t, in.Add("j", rarely, func(ctx context.Context, run scheduler.Run) error {
			if run.Attempt == 1 {
				return in.ownTx(ctx, (*sql.Tx).Rollback)
			}
			return errors.Join(in.ownTx(ctx, (*sql.Tx).Commit), errors.New("after the commit"))
		}, scheduler.Transactional(), scheduler.WithRetries(2, 0)))
		require.NoError(t, in.RunNow(t.Context(), "j"))
		stop := in.start()
		in.await("j", 1, scheduler.Succeeded)
		require.NoError(t, stop())
		records := in.history("j")
		require.Equal(t, []scheduler.Outcome{scheduler.Failed, scheduler.Succeeded}, outcomes(records))
		require.Contains(t, records[0].Error, "did not commit")
		require.EqualValues(t, 1, in.Int(t, "SELECT count(*) FROM effects"))
	})
}

func TestRemovedWrappedJobDoesNotRun(t *testing.T) {
	target.Each(t, target.Databases(target.SQLite), func(t *testing.T, tg target.Target) {
		in := newInstance(t, tg)
		w, err := in.Wrap("j", everySecond, func(context.Context, scheduler.Run) error { return errors.New("it ran") })
		require.NoError(t, err)
		require.NoError(t, in.Remove("j"))
		require.ErrorIs(t, w.RunContext(t.Context()), scheduler.ErrUnknownJob)
	})
}

func TestWrappedCallsDoNotPileUp(t *testing.T) {
	in := newInstance(t, onPostgres(t))
	runs := make(chan scheduler.Run, 100)
	w, err := in.Wrap("j", everySecond, func(_ context.Context, run scheduler.Run) error { runs <- run; return nil })
	require.NoError(t, err)
	latest := time.Now().UTC().Truncate(time.Second)
	const calls = 10
	require.NoError(t, w.RunTick(t.Context(), latest.Add(-calls*time.Second)))
	await.Value(t, runs)

	lease, err := in.Locker(t).Acquire(t.Context(), "sqllock:job:j")
	require.NoError(t, err)
	returned := make(chan error, calls)
	for ago := range time.Duration(calls) {
		go func() { returned <- w.RunTick(t.Context(), latest.Add(-ago*time.Second)) }()
	}
	for range calls - 1 {
		require.NoError(t, await.Value(t, returned))
	}
	require.NoError(t, lease.Release(t.Context()))
	require.NoError(t, await.Value(t, returned))
	require.Equal(t, latest, await.Value(t, runs).Tick)
	requireAccounted(t, in.history("j"), time.Second)
}
