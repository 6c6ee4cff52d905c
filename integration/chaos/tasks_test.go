package chaos

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/memory"
	"github.com/sqllock/sqllock/tasks"
)

// queued lists the workloads that a task queue drives. Each is the name of its kind.
var queued = []string{"task", "tx-task"}

func (w *worker) startQueue() (err error) {
	w.queue, err = tasks.New(w.db.Handle, w.locker, tasks.WithHook(func(e tasks.Event) {
		if e.Outcome == tasks.Succeeded {
			emit(event{Type: "return", Workload: e.Kind, Return: now()})
		} else if e.Kind == "tangle-task" {
			emit(event{Type: "failure", Workload: e.Kind, Err: fmt.Sprint(e.Err)})
		}
	}))
	if err != nil || !slices.ContainsFunc(w.Workloads, func(name string) bool { return slices.Contains(queued, name) || name == "tangle-task" }) {
		return err
	}
	retries := tasks.WithRetries(15, 10*time.Millisecond)
	if w.Unguarded {
		err = w.queue.Handle("tx-task", func(ctx context.Context, task tasks.Task) error {
			defer w.reach(holding)
			return w.transact(ctx, func(ctx context.Context, tx *sql.Tx) error { return w.runTxTask(ctx, tx, task) })
		}, retries)
	} else {
		err = w.queue.HandleTx("tx-task", w.runTxTask, retries)
	}
	err = cmp.Or(err, w.queue.Handle("task", w.runTask, retries))
	err = cmp.Or(err, w.queue.HandleTx(orderedKind, w.runOrdered, retries, tasks.WithRate(100, time.Second)))
	err = cmp.Or(err, w.queue.HandleTx("tangle-task", func(ctx context.Context, tx *sql.Tx, task tasks.Task) error {
		seed, _ := strconv.Atoi(string(task.Payload))
		return w.untangle(ctx, tx, seed)
	}, retries))
	w.pulse.start()
	go func() { panic(w.queue.Run(context.Background())) }()
	return err
}

// enqueue commits a request together with a row that its run must see. The key of a
// "task" comes from the clock, so that requests merge, and yet no later run makes up
// for a key's last request. Each "tx-task" has its own, and must have one effect.
func (w *worker) enqueue(kind string) step {
	return func(ctx context.Context, e *event) error {
		ctx, cancel := context.WithTimeout(ctx, ttl)
		defer cancel()
		req := tasks.Request{Kind: kind, Key: e.ID}
		if kind == "task" {
			req.Key = fmt.Sprint(now() / int64(time.Second))
		}
		e.Workload = "enqueue" // only a run counts as progress
		if err := w.request(ctx, e.ID, req); err != nil || kind != "task" {
			return err
		}
		return w.enqueueOrdered(ctx)
	}
}

func (w *worker) request(ctx context.Context, id string, req tasks.Request, opts ...tasks.EnqueueOption) error {
	return w.transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
		if err := w.queue.EnqueueIn(ctx, tx, req, opts...); err != nil {
			return err
		}
		w.pause(w.Hold) // so that requests commit out of order
		_, err := tx.ExecContext(ctx, w.db.SQL("INSERT INTO unseen VALUES (?, ?)"), id, req.Key)
		return err
	})
}

// orderedKind has one key, of the same name. A payload is the request's id, and then
// those of the requests that had committed before it was made.
const orderedKind = "ordered-task"

func (w *worker) enqueueOrdered(ctx context.Context) error {
	earlier, err := column(ctx, w.db.DB, w.db.SQL("SELECT id FROM unseen WHERE name = ?"), orderedKind)
	if err != nil {
		return err
	}
	id := rand.Text()
	req := tasks.Request{Kind: orderedKind, Key: orderedKind, Payload: []byte(id + " " + strings.Join(earlier, " "))}
	if id[0] >= 'E' {
		return w.request(ctx, id, req, tasks.Ordered())
	}
	return cmp.Or(w.queue.Pause(ctx, orderedKind), w.request(ctx, id, req, tasks.Ordered()), w.queue.Resume(ctx, orderedKind))
}

// overtook is the effect of an ordered task that ran before an earlier one.
const overtook = "overtook"

func (w *worker) runOrdered(ctx context.Context, tx *sql.Tx, task tasks.Task) error {
	ids := strings.Fields(string(task.Payload))
	if task.Attempt == 1 && ids[0][1] < 'E' {
		return tasks.Snooze(10 * time.Millisecond)
	}
	for _, id := range ids[1:] {
		var waiting int
		if err := tx.QueryRowContext(ctx, w.db.SQL("SELECT count(*) FROM unseen WHERE id = ?"), id).Scan(&waiting); err != nil {
			return err
		}
		if waiting > 0 {
			return w.effect(ctx, tx, overtook, ids[0], id)
		}
	}
	task.Key = ids[0]
	return w.runTxTask(ctx, tx, task)
}

func (w *worker) runTxTask(ctx context.Context, tx *sql.Tx, task tasks.Task) error {
	if _, err := tx.ExecContext(ctx, w.db.SQL("DELETE FROM unseen WHERE id = ?"), task.Key); err != nil {
		return err
	}
	return w.effect(ctx, tx, task.Kind, task.Key, rand.Text())
}

// runTask reports a run as lasting until it returns or is told to stop. The report is
// left out if the process stood still, as promise 3 does not apply then.
func (w *worker) runTask(ctx context.Context, task tasks.Task) error {
	from := now()
	report := sync.OnceFunc(func() {
		if to := now(); w.pulse.steadySince(from - int64(ttl)) {
			emit(event{Type: "run", Workload: task.Kind, Keys: []string{task.Key}, From: from, To: to})
		}
	})
	defer context.AfterFunc(ctx, report)()
	defer report() // on this goroutine, or the next run could start before the end is read
	ids, err := column(ctx, w.db.DB, w.db.SQL("SELECT id FROM unseen WHERE name = ?"), task.Key)
	w.reach(holding)
	w.pause(w.Hold) // a request that commits now needs another run
	for _, id := range ids {
		if err == nil {
			_, err = w.db.ExecContext(ctx, w.db.SQL("DELETE FROM unseen WHERE id = ?"), id)
		}
	}
	return err
}

func column(ctx context.Context, db *sql.DB, query string, args ...any) (all []string, err error) {
	rows, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var s string
		if err := rows.Scan(&s); err != nil {
			return nil, err
		}
		all = append(all, s)
	}
	return all, rows.Err()
}

// A pulse notices when its process has been frozen, or starved of the processor.
type pulse struct{ beat, stalled atomic.Int64 }

const stall = int64(ttl / 6)

func (p *pulse) start() {
	p.beat.Store(now())
	go func() {
		for range time.Tick(ttl / 20) {
			t := now()
			if t-p.beat.Load() > stall {
				p.stalled.Store(t)
			}
			p.beat.Store(t)
		}
	}()
}

func (p *pulse) steadySince(t int64) bool {
	return now()-p.beat.Load() <= stall && p.stalled.Load() < t
}

func (h *history) oneRunAtATime() (wrong []string) {
	last := map[string]event{}
	for _, e := range slices.SortedFunc(slices.Values(h.events), func(a, b event) int { return cmp.Compare(a.From, b.From) }) {
		if e.Type != "run" || e.From <= h.forgotten {
			continue
		}
		if before := last[e.Keys[0]]; before.To > e.From {
			wrong = append(wrong, fmt.Sprintf("two runs at once: %+v and %+v", before, e))
		}
		last[e.Keys[0]] = e
	}
	return wrong
}

// unseenRequests waits for runs to see the requests that have committed so far, and
// returns those that are left when none has been seen for limit. It retries dead tasks,
// as three crashes may strike one.
func (c *cell) unseenRequests(limit time.Duration) (unseen []string, err error) {
	ctx := c.t.Context()
	locker, _ := lock.New(memory.New())
	defer locker.Close(ctx)
	q, err := tasks.New(c.admin.Handle, locker)
	if err != nil {
		return nil, err
	}
	look := func() error {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		ids, err := column(ctx, c.admin.DB, "SELECT id FROM unseen")
		if err != nil {
			return err
		}
		if unseen == nil {
			unseen = ids
		}
		unseen = slices.DeleteFunc(unseen, func(id string) bool { return !slices.Contains(ids, id) })
		if err := q.Resume(ctx, orderedKind); err != nil { // a fault may have come between Pause and Resume
			return err
		}
		dead, err := q.List(ctx, tasks.Query{State: tasks.Dead})
		for _, task := range dead {
			c.t.Logf("retrying %+v: %v", task, q.Retry(ctx, task.Kind, task.Key))
		}
		return err
	}
	for moved := time.Now(); ; time.Sleep(50 * time.Millisecond) {
		before := len(unseen)
		err = look() // an error may come from an idle connection that a fault has ended
		if len(unseen) < before {
			moved = time.Now()
		}
		if err == nil && len(unseen) == 0 || time.Since(moved) > limit {
			return unseen, err
		}
	}
}

func TestWithoutHandleTxAnEffectLandsTwice(t *testing.T) {
	t.Parallel()
	tg := target.New(t, target.Pair{Strategy: "uniquekey", Kind: servers.Postgres})
	c := newCell(t, tg, *seed, spec{Workloads: []string{"tx-task"}, Rest: time.Second, Unguarded: true})
	require.NoError(t, kill(holding)(c, c.members[0], 0))
	require.Eventually(t, func() bool { return len(c.snapshot().effectsOnce()) > 0 }, patience, 100*time.Millisecond)

	// A write that lacks its request is caught too.
	c.admin.MustExec(t, "INSERT INTO unseen VALUES ('lost', 'key')")
	unseen, err := c.unseenRequests(ttl / 4)
	require.NoError(t, err)
	require.Contains(t, unseen, "lost")
}
