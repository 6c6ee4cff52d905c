// Package settings runs every feature on servers that are not set up as ours are.
// Each either works, or fails with the setting's name and a remedy.
package settings

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/election"
	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/txlock"
)

// asAdmin runs statements as the superuser, in the target's database.
func asAdmin(t *testing.T, tg target.Target, statements ...string) {
	t.Helper()
	db := tg.Server.Admin().Open(t)
	defer db.Close()
	for _, statement := range statements {
		_, err := db.ExecContext(context.WithoutCancel(t.Context()), statement) // also at cleanup
		require.NoError(t, err, statement)
	}
}

// diagnose returns the doctor's findings by check.
func diagnose(t *testing.T, tg target.Target) map[string]admin.Finding {
	findings := map[string]admin.Finding{}
	for _, f := range admin.Doctor(t.Context(), tg.Connect(t, sqldb.WithoutReaper()).Handle) {
		findings[f.Check] = f
	}
	return findings
}

// requireFinding checks one of the doctor's findings.
func requireFinding(t *testing.T, findings map[string]admin.Finding, check string, level admin.Level, detail string) {
	t.Helper()
	require.Equal(t, level, findings[check].Level, "%s in %v", check, findings)
	require.Contains(t, findings[check].Detail, detail)
}

// A feature is used on a pool of its own, with a locker and its rival.
type feature func(ctx context.Context, c target.Client, l, rival *lock.Locker) error

// exercise uses every feature at once, and returns the errors by feature.
func exercise(t *testing.T, tg target.Target) map[string]error {
	ctx, cancel := context.WithTimeout(t.Context(), await.Patience)
	defer cancel()
	var all sync.WaitGroup
	var mu sync.Mutex
	failures := map[string]error{}
	start := func(name, strategy string, use feature) {
		tg.Strategy = strategy
		c, namespace := tg.Connect(t, sqldb.WithoutReaper()), lock.WithNamespace(rand.Text())
		l, rival := c.Locker(t, namespace), tg.Connect(t, sqldb.WithoutReaper()).Locker(t, namespace)
		all.Go(func() {
			if err := use(ctx, c, l, rival); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failures[name] = err
			}
		})
	}
	for _, strategy := range dburl.Strategies {
		start(strategy, strategy, useLocks)
	}
	for name, use := range map[string]feature{
		"txlock": useTxlock, "election": useElection, "scheduler": useScheduler, "idempotency": useIdempotency, "reaper": useReaper,
		"tasks": useTasks,
	} {
		start(name, "uniquekey", use)
	}
	all.Wait()
	return failures
}

// requireWorks checks that every feature works, and that the doctor agrees.
func requireWorks(t *testing.T, tg target.Target) map[string]admin.Finding {
	t.Helper()
	for name, err := range exercise(t, tg) {
		assert.NoError(t, err, name)
	}
	findings := diagnose(t, tg)
	for _, f := range findings {
		assert.Contains(t, []admin.Level{admin.Good, admin.Warning}, f.Level, f)
	}
	return findings
}

// longWait outlasts the shortest timeouts that the tests set, and reaches a wait in the server.
const longWait = 1200 * time.Millisecond

func wantBusy(err error) error {
	if errors.Is(err, lock.ErrBusy) {
		return nil
	}
	return errors.Join(errors.New("want ErrBusy"), err)
}

func useLocks(ctx context.Context, c target.Client, l, rival *lock.Locker) error {
	guarded := func(ctx context.Context) error {
		lease, _ := lock.FromContext(ctx)
		if _, err := lease.Token(ctx); err != nil {
			return err
		}
		if err := fence.Do(ctx, c.Handle, target.NothingIn); err != nil {
			return err
		}
		return inTx(ctx, c, func(tx *sql.Tx) error { return fence.Guard(ctx, c.Handle, tx) })
	}
	contended := func(held context.Context) error {
		if err := wantBusy(rival.Do(ctx, "k", target.Nothing, lock.WithWait(longWait))); err != nil {
			return err
		}
		if _, err := admin.Locks(ctx, c.Handle); err != nil {
			return err
		}
		return guarded(held)
	}
	return errors.Join(
		l.Do(ctx, "k", contended),
		rival.Do(ctx, "k", target.Nothing, lock.Fair()),
		l.Do(ctx, "shared", guarded, lock.Shared()),
		l.Do(ctx, "permits", target.Nothing, lock.WithPermits(3)),
		l.DoAll(ctx, []string{"a", "b", "c"}, guarded))
}

func inTx(ctx context.Context, c target.Client, fn func(*sql.Tx) error) error {
	tx, err := c.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback()
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}

func useTxlock(ctx context.Context, c target.Client, _, _ *lock.Locker) error {
	key := rand.Text()
	try := func(tx *sql.Tx) error { return txlock.TryLock(ctx, c.Handle, tx, key) }
	err := txlock.Do(ctx, c.Handle, key, func(context.Context, *sql.Tx) error { return wantBusy(inTx(ctx, c, try)) })
	return errors.Join(err, inTx(ctx, c, try))
}

func useElection(ctx context.Context, c target.Client, l, _ *lock.Locker) error {
	e, err := election.New(c.Handle, l, "e")
	if err != nil {
		return err
	}
	// Run would wait for a fault to pass, so the cause comes from a plain lock.
	if err := l.Do(ctx, "k", target.Nothing); err != nil {
		return err
	}
	return e.Run(ctx, func(ctx context.Context) error {
		_, err := e.Leader(ctx)
		return err
	})
}

func useScheduler(ctx context.Context, c target.Client, l, _ *lock.Locker) error {
	if err := l.Do(ctx, "k", target.Nothing); err != nil { // as in useElection
		return err
	}
	running, stop := context.WithCancel(ctx)
	defer stop()
	s, err := scheduler.New(c.Handle, l, scheduler.WithHook(func(r scheduler.Record) {
		if r.Outcome == scheduler.Succeeded {
			stop()
		}
	}))
	if err == nil {
		err = s.AddTx("job", "@every 1s", func(context.Context, *sql.Tx, scheduler.Run) error { return nil })
	}
	if err == nil {
		err = s.Run(running)
	}
	if err == nil {
		_, err = s.History(ctx, scheduler.Query{Job: "job"})
	}
	return errors.Join(err, s.Pause(ctx, "job"))
}

func useTasks(ctx context.Context, c target.Client, l, _ *lock.Locker) error {
	if err := l.Do(ctx, "k", target.Nothing); err != nil { // as in useElection
		return err
	}
	q, err := tasks.New(c.Handle, l)
	if err != nil {
		return err
	}
	reqs := []tasks.Request{{Kind: "k", Key: "own", Payload: []byte(awkwardBytes)}, {Kind: "k", Key: "passed"}}
	err = errors.Join(q.Enqueue(ctx, reqs[0]), inTx(ctx, c, func(tx *sql.Tx) error { return q.EnqueueIn(ctx, tx, reqs[1]) }))
	if err == nil {
		err = workOff(ctx, q, reqs)
	}
	if err == nil {
		_, err = q.Counts(ctx, 10)
	}
	return err
}

func useIdempotency(ctx context.Context, c target.Client, _, _ *lock.Locker) error {
	g, err := idempotency.New(c.Handle)
	if err != nil {
		return err
	}
	defer g.Close(ctx)
	runs, scope := 0, rand.Text()
	run := func(context.Context) ([]byte, error) { runs++; return nil, nil }
	for range 2 {
		if _, err := g.Do(ctx, idempotency.Request{Scope: scope, Key: "plain"}, run); err != nil {
			return err
		}
		_, err := g.DoTx(ctx, idempotency.Request{Scope: scope, Key: "tx"}, func(ctx context.Context, _ *sql.Tx) ([]byte, error) { return run(ctx) })
		if err != nil {
			return err
		}
	}
	if runs != 2 {
		return fmt.Errorf("two requests ran %d times", runs)
	}
	return nil
}

func useReaper(ctx context.Context, c target.Client, _, _ *lock.Locker) error {
	const rows = 3
	for table, values := range map[string]string{"sqllock_anchors": "1", "sqllock_locks": "'o', 'h', 1, 1", "sqllock_jobs": "'x', 0, 0, 0, 0"} {
		err := inTx(ctx, c, func(tx *sql.Tx) (err error) {
			for i := 0; i < rows && err == nil; i++ {
				_, err = tx.ExecContext(ctx, fmt.Sprintf("INSERT INTO %s VALUES ('%s', %s)", table, rand.Text(), values))
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	deleted, err := reaper.Once(ctx, c.Handle)
	if err == nil && min(deleted["sqllock_anchors"], deleted["sqllock_locks"], deleted["sqllock_jobs"]) < rows {
		err = fmt.Errorf("it deleted only %v", deleted)
	}
	return err
}
