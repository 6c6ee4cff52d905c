package waiting

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"math"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/election"
	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proxy"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/pgdb"
	"github.com/sqllock/sqllock/strategies/uniquekey"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/txlock"
)

// A counter finds the round trips of calls on warm connections.
type counter struct {
	t      *testing.T
	link   *proxy.Proxy
	client target.Client
	// published has the table's counts, and counts those found.
	published, counts map[string]int
	// gap is the time before each call that is counted. Only those in paced then are.
	gap time.Duration
}

// paced lists the calls that are also counted at a slow pace, one for each way to a connection.
var paced = []string{"`Locker.Do`, `uniquekey`", "`Locker.Do`, `forupdate`", "`Locker.Do`, `advisory`", "`Enqueue`",
	"`DoTx` or `TxMiddleware`", "`Guard.Do` or `Middleware`", "`txlock.Do`", "`History`"}

// A meter runs the call that is to be counted.
type meter func(call func() error) error

// around keeps the least of several tries, since setting up a connection, preparing a
// statement and background work can only add to a count. A slow try has more of that
// work, such as the signal for a long hold, so it goes on while the count is too high.
func (c *counter) around(name string, try func(meter) error) {
	least := 12
	if c.gap > 0 {
		if !slices.Contains(paced, name) {
			return
		}
		least = 1
	}
	c.counts[name] = math.MaxInt
	for n, start := 0, time.Now(); n < least || c.counts[name] > c.published[name] && time.Since(start) < await.Patience; n++ {
		require.NoError(c.t, try(func(call func() error) error {
			time.Sleep(c.gap)
			before := c.link.RoundTrips()
			defer func() { c.counts[name] = min(c.counts[name], c.link.RoundTrips()-before) }()
			return call()
		}), name)
	}
}

func (c *counter) call(name string, call func() error) {
	c.around(name, func(count meter) error { return count(call) })
}

func (c *counter) inTransaction(name string, call func(*sql.Tx) error) {
	c.around(name, func(count meter) error { return c.countIn(count, call) })
}

func (c *counter) countIn(count meter, call func(*sql.Tx) error) error {
	tx, err := c.client.BeginTx(c.t.Context(), nil)
	if err != nil {
		return err
	}
	return errors.Join(count(func() error { return call(tx) }), tx.Commit())
}

func errorOf[T any](_ T, err error) error { return err }

func (c *counter) locks() {
	ctx, db := c.t.Context(), c.client.Handle
	for _, strategy := range []string{"uniquekey", "forupdate", "advisory"} {
		d, err := c.client.Strategy(strategy)
		require.NoError(c.t, err)
		l := target.Client{Driver: d}.Locker(c.t)
		c.call("`Locker.Do`, `"+strategy+"`", func() error { return l.Do(ctx, strategy, target.Nothing) })
	}
	l := c.client.Locker(c.t)
	c.call("`Locker.Do` with `Shared()`, `uniquekey`", func() error { return l.Do(ctx, "read", target.Nothing, lock.Shared()) })
	c.call("`Locker.Do` with `Fair()`, `uniquekey`", func() error { return l.Do(ctx, "fair", target.Nothing, lock.Fair()) })
	three := []string{"a", "b", "c"}
	c.call("`Locker.Do` with `WithPermits(3)`, `uniquekey`", func() error { return l.Do(ctx, "permit", target.Nothing, lock.WithPermits(3)) })
	c.inTransaction("`txlock.LockAll`, three keys", func(tx *sql.Tx) error { return txlock.LockAll(ctx, db, tx, three) })
	c.around("`Locker.AcquireAll`, three keys, `uniquekey`", func(count meter) error {
		var lease *lock.Lease
		if err := count(func() (err error) { lease, err = l.AcquireAll(ctx, three); return err }); err != nil {
			return err
		}
		return lease.Release(ctx)
	})
	c.around("`Lease.Token`", func(count meter) error {
		return l.Do(ctx, "token", func(ctx context.Context) error {
			lease, _ := lock.FromContext(ctx)
			return count(func() error { return errorOf(lease.Token(ctx)) })
		})
	})
	require.NoError(c.t, l.Do(ctx, "held", func(held context.Context) error {
		rival := c.client.Locker(c.t)
		c.call("`Locker.TryDo` on a busy key, `uniquekey`", func() error {
			assert.ErrorIs(c.t, rival.TryDo(ctx, "held", target.Nothing), lock.ErrBusy)
			return nil
		})
		c.call("`fence.Do`", func() error { return fence.Do(held, db, target.NothingIn) })
		c.inTransaction("`fence.Guard`", func(tx *sql.Tx) error { return fence.Guard(held, db, tx) })
		return nil
	}))
	c.call("`txlock.Do`", func() error { return txlock.Do(ctx, db, "k", target.NothingIn) })
	c.inTransaction("`txlock.Lock`", func(tx *sql.Tx) error { return txlock.Lock(ctx, db, tx, "k") })
	c.inTransaction("`txlock.TryLock`", func(tx *sql.Tx) error { return txlock.TryLock(ctx, db, tx, "k") })
	e, err := election.New(db, l, "leader")
	require.NoError(c.t, err)
	campaign, resign := func() error { return errorOf(e.Campaign(ctx)) }, func() error { return e.Resign(ctx) }
	c.around("`Election.Campaign`", func(count meter) error { return errors.Join(count(campaign), resign()) })
	c.around("`Election.Resign`", func(count meter) error { return errors.Join(campaign(), count(resign)) })
	require.NoError(c.t, campaign())
	c.call("`Election.Leader`", func() error { return errorOf(e.Leader(ctx)) })
	c.call("`Election.IsLeader`", func() error { return e.IsLeader(ctx) })
	c.call("`admin.Find`", func() error { _, _, err := admin.Find(ctx, db, admin.Query{}); return err })
	c.call("`migrations.Up` with nothing to do", func() error { return migrations.Up(ctx, db) })
	c.call("`migrations.Check`", func() error { return errorOf(migrations.Check(ctx, db)) })
	require.NoError(c.t, resign())
}

func (c *counter) requests() {
	ctx := c.t.Context()
	g, err := idempotency.New(c.client.Handle)
	require.NoError(c.t, err)
	defer g.Close(ctx)
	work := func(context.Context) ([]byte, error) { return []byte("done"), nil }
	inTx := func(ctx context.Context, _ *sql.Tx) ([]byte, error) { return work(ctx) }
	require.NoError(c.t, errorOf(g.Do(ctx, idempotency.Request{Key: "again"}, work))) // the original, which must not be counted as a replay
	for suffix, key := range map[string]func() string{"": rand.Text, ", a replay": func() string { return "again" }} {
		c.call("`DoTx` or `TxMiddleware`"+suffix, func() error { return errorOf(g.DoTx(ctx, idempotency.Request{Key: key()}, inTx)) })
		c.call("`Guard.Do` or `Middleware`"+suffix, func() error { return errorOf(g.Do(ctx, idempotency.Request{Key: key()}, work)) })
	}
	c.inTransaction("`DoIn`", func(tx *sql.Tx) error { return errorOf(g.DoIn(ctx, tx, idempotency.Request{Key: rand.Text()}, work)) })
	for name, mend := range map[string]func(key string) error{
		"`Guard.Settle`": func(key string) error { return g.Settle(ctx, "", key, []byte("done")) },
		"`Guard.Forget`": func(key string) error { return g.Forget(ctx, "", key) },
	} {
		c.around(name, func(count meter) error {
			key := rand.Text()
			_, err := g.Do(ctx, idempotency.Request{Key: key}, func(context.Context) ([]byte, error) { return nil, assert.AnError })
			require.ErrorIs(c.t, err, assert.AnError)
			return count(func() error { return mend(key) })
		})
	}
	c.call("`Guard.List`", func() error { return errorOf(g.List(ctx)) })
}

func (c *counter) tasks() {
	ctx, l := c.t.Context(), c.client.Locker(c.t)
	q, err := tasks.New(c.client.Handle, l)
	require.NoError(c.t, err)
	req := tasks.Request{Kind: "receipt", Key: "17"}
	c.call("`Enqueue`", func() error { return q.Enqueue(ctx, req) })
	c.inTransaction("`EnqueueIn`", func(tx *sql.Tx) error { return q.EnqueueIn(ctx, tx, req) })
	c.call("`Queue.Counts`, one kind", func() error { return errorOf(q.Counts(ctx, 100)) })
	c.call("`Queue.List`, one kind", func() error { return errorOf(q.List(ctx, tasks.Query{Kind: req.Kind, State: tasks.Waiting})) })
	c.call("`Queue.Cancel`", func() error { return q.Cancel(ctx, req.Kind, req.Key) })
	c.inTransaction("`Queue.CancelIn`", func(tx *sql.Tx) error { return q.CancelIn(ctx, tx, req.Kind, req.Key) })
	c.call("`EnqueueAll`, 64 requests", func() error { return q.EnqueueAll(ctx, slices.Repeat([]tasks.Request{req}, 64)) })
	for name, mend := range map[string]func(context.Context, string, string) error{"`Queue.Retry`": q.Retry, "`Queue.Discard`": q.Discard} {
		c.around(name, func(count meter) error {
			require.NoError(c.t, q.Enqueue(ctx, req))
			require.ErrorIs(c.t, mend(ctx, req.Kind, req.Key), tasks.ErrNotDead) // which merges the request
			c.client.MustExec(c.t, "UPDATE sqllock_tasks SET state = 'dead', memo = '{}' WHERE state = 'waiting'")
			return count(func() error { return mend(ctx, req.Kind, req.Key) })
		})
	}
}

func (c *counter) jobs() {
	ctx := c.t.Context()
	s, err := scheduler.New(c.client.Handle, c.client.Locker(c.t))
	require.NoError(c.t, err)
	entry := scheduler.Entry{Name: "tenant", Kind: "bill", Spec: "@monthly"}
	c.call("`Schedule`, of a name that exists", func() error { return s.Schedule(ctx, entry) })
	// Each is given a schedule of its own, so that it has something to change.
	newYear := time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC)
	for name, change := range map[string]func(context.Context, string) error{
		"`Pause`": s.Pause, "`RunNow`": s.RunNow, "`Unschedule`": s.Unschedule,
		"`Rerun`": func(ctx context.Context, job string) error { return s.Rerun(ctx, job, newYear) },
	} {
		c.around(name, func(count meter) error {
			job := scheduler.Entry{Name: rand.Text(), Kind: "bill", Spec: "@monthly"}
			return errors.Join(s.Schedule(ctx, job), count(func() error { return change(ctx, job.Name) }))
		})
	}
	c.around("`Resume`", func(count meter) error {
		return errors.Join(s.Pause(ctx, entry.Name), count(func() error { return s.Resume(ctx, entry.Name) }))
	})
	c.call("`Scheduler.Find`", func() error { return errorOf(s.Find(ctx, scheduler.JobQuery{})) })
	c.call("`Failures`", func() error { return errorOf(s.Failures(ctx, scheduler.FailureQuery{})) })
	c.call("`Jobs`", func() error { return errorOf(s.Jobs(ctx)) })
	c.call("`History`", func() error { return errorOf(s.History(ctx, scheduler.Query{Job: entry.Name})) })
	c.inTransaction("`ScheduleIn`", func(tx *sql.Tx) error { return s.ScheduleIn(ctx, tx, entry) })
	c.around("`UnscheduleIn`", func(count meter) error {
		return errors.Join(s.Schedule(ctx, entry), c.countIn(count, func(tx *sql.Tx) error { return s.UnscheduleIn(ctx, tx, entry.Name) }))
	})
	c.around("`Complete`", func(count meter) error {
		job, err := s.Wrap(rand.Text(), "* * * * *", func(ctx context.Context, _ scheduler.Run) error {
			return c.countIn(count, func(tx *sql.Tx) error { return scheduler.Complete(ctx, tx) })
		}, scheduler.Transactional())
		if err != nil {
			return err
		}
		return job.RunTick(ctx, time.Now().Truncate(time.Minute))
	})
}

func TestRoundTripsAreAsPublished(t *testing.T) {
	page, err := os.ReadFile("../../docs/round-trips.md")
	require.NoError(t, err)
	rows := regexp.MustCompile(`(?m)^\| (.+) \| (\d+) \| (\d+) \|$`).FindAllStringSubmatch(string(page), -1)
	target.Each(t, target.Databases(servers.Postgres, servers.MySQL), func(t *testing.T, tg target.Target) {
		far, link := tg.Proxied(t)
		c := &counter{t, link, far.Connect(t, sqldb.WithoutReaper()), map[string]int{}, map[string]int{}, 0}
		for _, row := range rows {
			n, err := strconv.Atoi(row[map[servers.Kind]int{servers.Postgres: 2, servers.MySQL: 3}[tg.Kind]])
			require.NoError(t, err)
			c.published[row[1]] = n
		}
		c.client.SetMaxIdleConns(16)
		for _, c.gap = range []time.Duration{0, 350 * time.Millisecond} {
			c.locks()
			c.requests()
			c.tasks()
			c.jobs()
			require.Equal(t, c.published, c.counts, "with calls %v apart", c.gap)
		}
	})
}

func TestRoundTripsOnAPgxpool(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../../docs/round-trips.md")
	require.NoError(t, err)
	far, link := target.New(t, target.Pair{Strategy: "uniquekey", Kind: servers.Postgres}).Proxied(t)
	ctx, c := t.Context(), &counter{t: t, link: link, published: map[string]int{}, counts: map[string]int{}}
	for _, row := range regexp.MustCompile(`(?m)^\| ([^|]+) \| (\d+) \|$`).FindAllStringSubmatch(string(page), -1) {
		c.published[row[1]], err = strconv.Atoi(row[2])
		require.NoError(t, err)
	}
	pool, err := pgxpool.New(ctx, far.URL())
	require.NoError(t, err)
	t.Cleanup(pool.Close)
	db := pgdb.FromPool(pool, sqldb.WithoutReaper())
	g, err := idempotency.New(db)
	require.NoError(t, err)
	defer g.Close(ctx)
	require.NoError(t, target.Client{Driver: uniquekey.New(db)}.Locker(t).Do(ctx, "held", func(held context.Context) error {
		c.call("`fence.Do`", func() error { return fence.Do(held, db, target.NothingIn) })
		return nil
	}))
	c.call("`txlock.Do`", func() error { return txlock.Do(ctx, db, "k", target.NothingIn) })
	doTx := func(key string) error {
		return errorOf(g.DoTx(ctx, idempotency.Request{Key: key}, func(context.Context, *sql.Tx) ([]byte, error) { return nil, nil }))
	}
	c.call("`DoTx` or `TxMiddleware`", func() error { return doTx(rand.Text()) })
	require.NoError(t, doTx("again")) // the original, which must not be counted as a replay
	c.call("`DoTx` or `TxMiddleware`, a replay", func() error { return doTx("again") })
	require.Equal(t, c.published, c.counts)
}
