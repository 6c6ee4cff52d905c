// Package queue tests package tasks on real servers.
package queue

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/tasks"
)

// shortTTL is for instances that are to die. The others have the default, which outlasts any wait of a test.
const shortTTL = 3 * time.Second

var (
	postgres     = []servers.Kind{servers.Postgres, servers.PgBouncer}
	withSessions = []servers.Kind{servers.Postgres, servers.PgBouncer, servers.MySQL, servers.MariaDB}
)

func TestMain(m *testing.M) {
	proc.Dispatch()
	goleak.VerifyTestMain(m)
}

func eachOf(t *testing.T, kinds []servers.Kind, fn func(*testing.T, target.Target)) {
	target.Each(t, target.Databases(kinds...), fn)
}

// An instance is a queue with a pool of its own, as one process would have.
type instance struct {
	*tasks.Queue
	client target.Client
	t      testing.TB
}

func newInstance(t testing.TB, tg target.Target, opts ...tasks.Option) *instance {
	c := tg.ForQueries().Connect(t)
	return instanceOn(t, c, c.Locker(t), opts...)
}

func instanceOn(t testing.TB, c target.Client, locker *lock.Locker, opts ...tasks.Option) *instance {
	q, err := tasks.New(c.Handle, locker, append([]tasks.Option{tasks.WithLogger(target.Logger(t))}, opts...)...)
	require.NoError(t, err)
	return &instance{q, c, t}
}

// start runs the queue until stop is called, or the test ends.
func (in *instance) start() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- in.Run(ctx) }()
	stop = sync.OnceFunc(func() { cancel(); assert.NoError(in.t, <-ended) })
	in.t.Cleanup(stop)
	return stop
}

func (in *instance) enqueue(kind, key, payload string, opts ...tasks.EnqueueOption) {
	in.t.Helper()
	require.NoError(in.t, in.Enqueue(in.t.Context(), tasks.Request{Kind: kind, Key: key, Payload: []byte(payload)}, opts...))
}

func (in *instance) counts() []tasks.Count {
	in.t.Helper()
	counts, err := in.Counts(in.t.Context(), 1000)
	require.NoError(in.t, err)
	for i := range counts {
		counts[i].Served = false
	}
	return counts
}

func (in *instance) awaitEmpty() {
	in.t.Helper()
	await.Until(in.t, "the queue to empty", func() bool { return len(in.counts()) == 0 })
}

// watch handles a kind by passing its tasks on.
func (in *instance) watch(kind string, opts ...tasks.HandlerOption) <-chan tasks.Task {
	started, release := in.hold(kind, opts...)
	close(release)
	return started
}

// hold is watch, but each task then waits for a value from release.
func (in *instance) hold(kind string, opts ...tasks.HandlerOption) (started <-chan tasks.Task, release chan<- struct{}) {
	g := newGate(in.t)
	require.NoError(in.t, in.Handle(kind, g.pass, opts...))
	return g.started, g.release
}

type gate struct {
	t       testing.TB
	started chan tasks.Task
	release chan struct{}
}

func newGate(t testing.TB) gate { return gate{t, make(chan tasks.Task, 1000), make(chan struct{})} }

func (g gate) pass(ctx context.Context, task tasks.Task) error {
	g.started <- task
	select {
	case <-g.release:
	case <-g.t.Context().Done():
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	return nil
}

func (in *instance) begin(level sql.IsolationLevel) *sql.Tx {
	in.t.Helper()
	tx, err := in.client.BeginTx(in.t.Context(), &sql.TxOptions{Isolation: level})
	require.NoError(in.t, err)
	return tx
}

func (in *instance) enqueueIn(tx sqldb.Tx, kind, key string) {
	in.t.Helper()
	require.NoError(in.t, in.EnqueueIn(await.Bounded(in.t), tx, tasks.Request{Kind: kind, Key: key}))
}

// numbered returns requests for n keys.
func numbered(kind string, n int) []tasks.Request {
	reqs := make([]tasks.Request, n)
	for i := range reqs {
		reqs[i] = tasks.Request{Kind: kind, Key: fmt.Sprint(i)}
	}
	return reqs
}

func (in *instance) enqueueMany(kind string, n int) {
	in.t.Helper()
	require.NoError(in.t, in.EnqueueAll(in.t.Context(), numbered(kind, n)))
}

func (in *instance) awaitMerged() {
	in.t.Helper()
	await.Until(in.t, "the requests to be merged", func() bool { return in.client.Int(in.t, "SELECT count(*) FROM sqllock_task_requests") == 0 })
}

// keysOf takes the tasks that have started so far.
func keysOf(started <-chan tasks.Task) (keys []string) {
	for len(started) > 0 {
		keys = append(keys, (<-started).Key)
	}
	return keys
}

func hook() (tasks.Option, <-chan tasks.Event) {
	events := make(chan tasks.Event, 1000)
	return tasks.WithHook(func(e tasks.Event) { events <- e }), events
}

const createEffects = "CREATE TABLE effects (name VARCHAR(32))"

func writeEffect(ctx context.Context, db dburl.Database, tx *sql.Tx, name string) error {
	_, err := tx.ExecContext(ctx, db.SQL("INSERT INTO effects VALUES (?)"), name)
	return err
}

// requireEffects checks that there are n, all different.
func (in *instance) requireEffects(n int) {
	in.t.Helper()
	require.EqualValues(in.t, n, in.client.Int(in.t, "SELECT count(*) FROM effects"))
	require.EqualValues(in.t, n, in.client.Int(in.t, "SELECT count(DISTINCT name) FROM effects"))
}
