package cron

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
)

// instanceProcess runs an instant job, a job longer than its interval, a
// transactional one, and one with a retry that runs only on demand. After a line
// "hold JOB" on its input, its next run of that job prints "holding" and waits for a line "go".
func instanceProcess(args []string) (err error) {
	url, strategy, zone, spec := args[0], args[1], args[2], args[3]
	if time.Local, err = time.LoadLocation(zone); err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	db, err := dburl.Open(url)
	if err != nil {
		return err
	}
	d, _ := db.Strategy(strategy)
	locker, err := lock.New(d, lock.WithTTL(ttl))
	if err != nil {
		return err
	}
	s, err := scheduler.New(db.Handle, locker)
	if err != nil {
		return err
	}

	var hold atomic.Value
	proceed := make(chan struct{}, 1)
	go func() {
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			if job, ok := strings.CutPrefix(lines.Text(), "hold "); ok {
				hold.Store(job)
			} else {
				proceed <- struct{}{}
			}
		}
	}()
	report := func(_ context.Context, run scheduler.Run) error {
		fmt.Println("ran", run.Job, run.Tick.Unix(), run.Attempt)
		// The redo of a tick that an earlier kill happened to hit has a crash behind it already.
		if (run.Attempt == 1 || spec == rarely) && hold.CompareAndSwap(run.Job, "") {
			fmt.Println("holding", run.Tick.Unix())
			<-proceed
		}
		return nil
	}
	err = errors.Join(
		s.Add("retried", rarely, report, scheduler.WithRetries(1, time.Millisecond)),
		s.Add("instant", spec, report),
		s.Add("long", spec, func(ctx context.Context, run scheduler.Run) error {
			defer time.Sleep(1300 * time.Millisecond)
			return report(ctx, run)
		}),
		s.AddTx("tx", spec, func(ctx context.Context, tx *sql.Tx, run scheduler.Run) error {
			if _, err := tx.ExecContext(ctx, db.SQL("INSERT INTO effects VALUES (?)"), run.Tick.Unix()); err != nil {
				return err
			}
			return report(ctx, run)
		}),
	)
	return errors.Join(err, s.Run(ctx), locker.Close(context.Background()))
}

type cluster struct {
	*instance // only looks
	target    target.Target
	spec      string
	processes []*proc.Process
	dead      []*proc.Process
}

func newCluster(t *testing.T, tg target.Target) *cluster {
	// Each second of this hour and the next in UTC, which no host's zone shares.
	hour := time.Now().UTC().Hour()
	c := &cluster{instance: newInstance(t, tg), target: tg, spec: fmt.Sprintf("* * %d,%d * * *", hour, (hour+1)%24)}
	c.MustExec(t, "CREATE TABLE effects (tick BIGINT)")
	return c
}

func (c *cluster) launch(zone string) *proc.Process {
	p := proc.Start(c.t, "instance", c.target.ForQueries().URL(), c.target.Strategy, zone, c.spec)
	c.processes = append(c.processes, p)
	return p
}

// catch returns a process in the middle of a run of the job, and the tick.
func (c *cluster) catch(job string) (caught *proc.Process, tick time.Time) {
	tell := func(line string) {
		for _, p := range c.processes {
			p.Send(line)
		}
	}
	tell("hold " + job)
	defer tell("hold ")
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		for _, p := range c.processes {
			if line, err := p.Await("holding", 10*time.Millisecond); err == nil {
				var unix int64
				_, err = fmt.Sscanf(line, "holding %d", &unix)
				require.NoError(c.t, err)
				return p, time.Unix(unix, 0).UTC()
			}
		}
	}
	require.FailNow(c.t, "nobody ran "+job)
	return nil, tick
}

func (c *cluster) kill(p *proc.Process) {
	p.Kill()
	c.dead = append(c.dead, p)
	c.processes = slices.DeleteFunc(c.processes, func(other *proc.Process) bool { return other == p })
}

func (c *cluster) awaitOutcomes(job string, tick time.Time, want ...scheduler.Outcome) {
	c.t.Helper()
	for began := time.Now(); ; await.Rest(began) {
		records, err := c.History(c.t.Context(), scheduler.Query{Job: job, Since: tick, Before: tick.Add(time.Second)})
		require.NoError(c.t, err)
		if slices.Reverse(records); slices.Equal(want, outcomes(records)) {
			return
		}
		require.Less(c.t, time.Since(began), patience, "want %v, have %+v", want, records)
	}
}

// audit waits for every job to move again, stops the processes and checks the record.
func (c *cluster) audit() {
	t := c.t
	for _, job := range []string{"instant", "long", "tx"} {
		c.await(job, len(with(c.history(job), scheduler.Succeeded))+1, scheduler.Succeeded)
	}
	for _, p := range c.processes {
		p.Terminate()
	}
	ran := map[string]bool{}
	for _, p := range c.processes {
		require.NoError(t, p.Wait())
	}
	for _, p := range append(c.processes, c.dead...) {
		for _, line := range p.Lines() {
			if strings.HasPrefix(line, "ran ") && !strings.HasPrefix(line, "ran tx") { // a conflict repeats its function
				require.False(t, ran[line], "twice: %s", line)
				require.True(t, strings.HasSuffix(line, " 1"), "repeated: %s", line)
				ran[line] = true
			}
		}
	}

	for _, job := range []string{"instant", "long"} {
		records := c.history(job)
		requireAccounted(t, records, time.Second)
		var free time.Time
		for _, r := range records {
			line := fmt.Sprint("ran ", job, " ", r.Tick.Unix(), " 1")
			require.True(t, ran[line] || r.Outcome != scheduler.Succeeded, "recorded but never run: %+v", r)
			if r.Attempt > 0 {
				delete(ran, line)
				require.False(t, r.Start.Before(free), "overlap: %+v", records)
				free = r.Start.Add(r.Duration)
			}
		}
	}
	require.Empty(t, ran, "run but never recorded")
	require.NotEmpty(t, with(c.history("long"), scheduler.Skipped))

	records := c.history("tx")
	requireAccounted(t, records, time.Second)
	succeeded := with(records, scheduler.Succeeded)
	require.EqualValues(t, len(succeeded), c.Int(t, "SELECT count(*) FROM effects"))
	for _, r := range succeeded {
		require.EqualValues(t, 1, c.Int(t, "SELECT count(*) FROM effects WHERE tick = ?", r.Tick.Unix()))
	}
}

func TestKilledAndFrozenInstances(t *testing.T) {
	target.Each(t, target.Sample(), func(t *testing.T, tg target.Target) {
		c := newCluster(t, tg)
		c.launch("Pacific/Auckland")
		c.launch("America/Los_Angeles")
		c.await("instant", 2, scheduler.Succeeded)
		c.launch("Asia/Kolkata") // a late instance

		p, tick := c.catch("long")
		c.kill(p)
		c.awaitOutcomes("long", tick, scheduler.Crashed)

		p, tick = c.catch("tx")
		c.kill(p)
		c.launch("UTC")
		c.awaitOutcomes("tx", tick, scheduler.Crashed, scheduler.Succeeded)

		job, want := "tx", []scheduler.Outcome{scheduler.Crashed, scheduler.Succeeded}
		p, tick = c.catch(job)
		p.Stop()
		if tg.Kind == target.SQLite {
			// Nobody can write while it is frozen, so its transaction stands.
			want = want[1:]
			time.Sleep(ttl) // the fault's duration
		} else {
			c.awaitOutcomes(job, tick, want...)
		}
		p.Continue()
		p.Send("go")
		c.awaitOutcomes(job, tick, want...)

		if tg.Kind != target.SQLite { // where it might freeze with the write lock
			p, tick = c.catch("long")
			p.Stop()
			c.awaitOutcomes("long", tick, scheduler.Crashed)
			p.Continue()
			p.Send("go")
		}
		c.audit()
	})
}

func TestDatabaseRestart(t *testing.T) {
	t.Parallel()
	for _, pair := range target.Sample() {
		if pair.Kind == target.SQLite {
			continue
		}
		t.Run(pair.String(), func(t *testing.T) {
			t.Parallel()
			server := servers.Start(t, pair.Kind)
			c := newCluster(t, target.On(t, pair.Strategy, server))
			c.SetMaxIdleConns(0) // the test's own queries have no retry
			c.launch("Pacific/Auckland")
			c.launch("UTC")
			c.await("long", 1, scheduler.Skipped)
			held, tick := c.catch("tx")
			server.Kill()
			held.Send("go")
			server.Restart()
			c.awaitOutcomes("tx", tick, scheduler.Crashed, scheduler.Succeeded)
			c.audit()
		})
	}
}

func TestGivesUpAfterThreeCrashes(t *testing.T) {
	target.Each(t, target.Databases(servers.Postgres, target.SQLite), func(t *testing.T, tg target.Target) {
		c := newCluster(t, tg)
		c.spec = rarely
		for attempt := range 3 {
			p := c.launch("UTC")
			p.Send("hold tx")
			if attempt == 0 {
				c.awaitSpec("tx", rarely)
				require.NoError(t, c.RunNow(t.Context(), "tx"))
			}
			p.Expect("holding", patience)
			c.kill(p)
		}
		c.launch("UTC")
		require.Len(t, c.await("tx", 3, scheduler.Crashed), 3, "a fourth attempt is queued")
		require.Zero(t, c.Int(t, "SELECT count(*) FROM effects"))
	})
}

func TestCrashIsRetriedOnRequest(t *testing.T) {
	target.Each(t, target.Pairs(servers.MariaDB), func(t *testing.T, tg target.Target) {
		c := newCluster(t, tg)
		c.spec = rarely
		p := c.launch("UTC")
		p.Send("hold retried")
		c.awaitSpec("retried", rarely)
		require.NoError(t, c.RunNow(t.Context(), "retried"))
		p.Expect("holding", patience)
		c.kill(p)
		require.True(t, strings.HasSuffix(c.launch("UTC").Expect("ran retried", patience), " 2"))
		require.Equal(t, []scheduler.Outcome{scheduler.Crashed, scheduler.Succeeded}, outcomes(c.await("retried", 1, scheduler.Succeeded)))
	})
}
