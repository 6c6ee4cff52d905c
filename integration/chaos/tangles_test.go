package chaos

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/sqllock/sqllock/fence"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/tasks"
	"github.com/sqllock/sqllock/txlock"
)

// A tangle is a transaction that takes random keys, of every kind, in a random order.
// Each of these workloads begins its transactions by another call.
var tangles = []string{"tangle-txlock", "tangle-fence", "tangle-dotx", "tangle-http", "tangle-task", "tangle-job"}

var (
	tangledKeys = []string{"a", "b", "c", "exclusive"}
	isolations  = []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable}
)

// nestingPoolSize has room for all of a worker's tangles under forupdate. Some run inside a
// lease, which takes a connection, and are refused if such leases have them all and wait for more.
const nestingPoolSize = 32

// TestTangles runs them on pools of 4, and through a pooler that has fewer server
// connections than those pools together. Until a fault is injected, no call may fail.
func TestTangles(t *testing.T) {
	t.Parallel()
	pairs, rounds := target.Databases(servers.MySQL, servers.PgBouncer), 2
	if *atLeast > 0 {
		pairs, rounds = target.Pairs(), 5
	}
	for _, pair := range pairs {
		t.Run(pair.String(), func(t *testing.T) {
			takeSlot(t)
			tg, size := target.New(t, pair), smallPoolSize
			if pair.Strategy == "forupdate" {
				size = nestingPoolSize
			}
			if pair.Kind == servers.PgBouncer {
				pooler := servers.StartPgBouncer(t, servers.Shared(t, servers.Postgres))
				pooler.LimitServerConnections(3 * size)
				tg.Server = tg.Server.Via(pooler.Addr)
			}
			c := newCell(t, tg, *seed, spec{Workloads: tangles, SmallPool: true, PoolSize: size, Hold: 10 * time.Millisecond, Rest: time.Second})
			w := &world{t: t, cells: []*cell{c}}
			defer w.check(0)
			for range rounds {
				assert.NoError(t, c.awaitProgress(now(), patience, c.members[:]...), "seed %d", *seed)
			}
			assert.Empty(t, c.failures(), "seed %d", *seed)
			w.each(func(int, *cell) error { return c.strike(fault{name: "kill -9 in a tangle", inject: kill(guarded)}) })
		})
	}
}

func (c *cell) failures() []event {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.events), func(e event) bool { return e.Err == "" })
}

// A knot is one key of a tangle, and the way to take it.
type knot struct {
	key string
	way int
}

const ways = 7

// tangle returns a transaction's function, which takes the same keys in each of its runs.
func (w *worker) tangle(e *event, seed int) func(context.Context, *sql.Tx) error {
	pick := func(n int) int {
		choice := seed % n
		seed /= n
		return choice
	}
	readFirst, nested, free := pick(2) == 0, pick(2) == 0, slices.Clone(tangledKeys)
	knots := make([]knot, 2+pick(2))
	for i := range knots {
		at := pick(len(free))
		knots[i] = knot{free[at], pick(ways)}
		free = slices.Delete(free, at, at+1)
	}
	return func(ctx context.Context, tx *sql.Tx) error {
		if readFirst {
			if err := tx.QueryRowContext(ctx, "SELECT value FROM registers WHERE name = 'fair'").Scan(new(int)); err != nil {
				return err
			}
		}
		return w.tie(ctx, tx, e, knots, nested)
	}
}

// tie takes the keys, each inside the last one's call or after it.
func (w *worker) tie(ctx context.Context, tx *sql.Tx, e *event, knots []knot, nested bool) error {
	if len(knots) == 0 {
		return nil
	}
	k := knots[0]
	rest := func(ctx context.Context) error { return w.tie(ctx, tx, e, knots[1:], nested) }
	inside := func(context.Context) error { return nil }
	if nested {
		inside, rest = rest, inside
	}
	update := func(ctx context.Context) error {
		e.Keys, e.Write = []string{k.key}, true
		if err := w.increment(ctx, tx, e, 0, guarded); err != nil {
			return err
		}
		return inside(ctx)
	}
	var err error
	switch k.way {
	case 0:
		err = w.locker.Do(ctx, k.key, update)
	case 1:
		err = w.locker.Do(ctx, k.key, update, lock.Fair())
	case 2:
		err = w.locker.DoAll(ctx, []string{k.key, "another"}, update)
	case 3:
		err = w.locker.Do(ctx, k.key, inside, lock.Shared())
	case 4:
		err = w.locker.Do(ctx, "permits of "+k.key, inside, lock.WithPermits(permits))
	case 5:
		err = txlock.Do(ctx, w.db.Handle, k.key, func(ctx context.Context, _ *sql.Tx) error { return update(ctx) })
	default:
		if err = txlock.Lock(ctx, w.db.Handle, tx, k.key); err == nil {
			err = update(ctx)
		}
	}
	if err != nil {
		return err
	}
	return rest(ctx)
}

func (w *worker) entangle(ctx context.Context, e *event) (err error) {
	seed, level := w.intN(1<<40), isolations[w.intN(len(isolations))]
	if strings.HasPrefix(w.URL, "sqlite:") {
		level = sql.LevelDefault
	}
	body := w.tangle(e, seed)
	defer func() { e.Acked = err == nil }()
	switch e.Workload {
	case "tangle-txlock":
		return txlock.Do(ctx, w.db.Handle, tangledKeys[w.intN(len(tangledKeys))], body, txlock.WithIsolation(level))
	case "tangle-fence":
		return w.locker.Do(ctx, "around", func(ctx context.Context) error { return fence.Do(ctx, w.db.Handle, body, fence.WithIsolation(level)) })
	case "tangle-dotx":
		_, err = w.requests.DoTx(ctx, idempotency.Request{Key: e.ID}, func(ctx context.Context, tx *sql.Tx) ([]byte, error) {
			return nil, body(ctx, tx)
		}, idempotency.WithIsolation(level))
		return err
	case "tangle-http":
		wrap := func(scope func(*http.Request) string, _ ...idempotency.Option) func(http.Handler) http.Handler {
			return w.requests.TxMiddleware(scope, idempotency.WithIsolation(level))
		}
		return post(ctx, wrap, e.ID, http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
			tx, _ := idempotency.TxFrom(r.Context())
			idempotency.Fail(r.Context(), body(r.Context(), tx))
			response.WriteHeader(http.StatusCreated)
		}))
	}
	e.Workload = "enqueue" // only a run counts as progress
	return w.queue.Enqueue(ctx, tasks.Request{Kind: "tangle-task", Key: fmt.Sprint(w.intN(3)), Payload: fmt.Append(nil, seed)})
}

// untangle is a job's or a task's function. What it commits is judged by the tables alone.
func (w *worker) untangle(ctx context.Context, tx *sql.Tx, seed int) error {
	return w.tangle(&event{Workload: "a run", ID: rand.Text(), Call: now()}, seed)(ctx, tx)
}
