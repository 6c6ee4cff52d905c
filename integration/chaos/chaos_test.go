package chaos

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/proxy"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
)

var (
	seed     = flag.Uint64("seed", 1, "the seed of the fault schedule; 0 picks one")
	atLeast  = flag.Int("faults", 0, "inject at least this many faults")
	soakTime = flag.Duration("soak", 0, "run the soak test for this long")

	injected, updates, operations atomic.Int64
)

func TestMain(m *testing.M) {
	proc.Register("worker", workerProcess)
	proc.Dispatch()
	if flag.Parse(); *seed == 0 {
		*seed = rand.Uint64N(1e9) + 1
	}
	code := m.Run()
	fmt.Printf("seed %d: %d faults, %d operations, %d guarded updates\n", *seed, injected.Load(), operations.Load(), updates.Load())
	os.Exit(code)
}

// slots limits the servers in use at once. Recovery is held to a deadline, so the
// harness must not be what keeps the machine busy. For the same reason, the tests of
// this file do not run beside the other tests on servers.
var slots = make(chan struct{}, max(runtime.NumCPU()/2, 1))

func takeSlot(t *testing.T) {
	t.Parallel()
	slots <- struct{}{}
	t.Cleanup(func() { <-slots })
}

// A world is a server with a cell for each strategy.
type world struct {
	t     *testing.T
	cells []*cell
}

func newWorld(t *testing.T, kind servers.Kind, server *servers.Server) *world {
	w := &world{t: t}
	for _, pair := range target.Pairs(kind) {
		if kind == target.SQLite {
			w.cells = append(w.cells, newCell(t, target.New(t, pair), *seed, spec{}))
		} else {
			w.cells = append(w.cells, newCell(t, target.On(t, pair.Strategy, server), *seed, spec{}))
		}
	}
	return w
}

// each runs one fault on all the cells at once, and reports whether all recovered.
func (w *world) each(fn func(i int, c *cell) error) bool {
	var wg sync.WaitGroup
	for i, c := range w.cells {
		wg.Go(func() {
			injected.Add(1)
			err := fn(i, c)
			assert.NoError(w.t, err, "seed %d, %s, after: %q", *seed, c.target.Pair, c.log[max(len(c.log)-3, 0):])
		})
	}
	wg.Wait()
	return !w.t.Failed()
}

// recover checks every cell after a fault that struck them all has healed.
func (w *world) recover(name string) bool {
	healed := now()
	return w.each(func(_ int, c *cell) error {
		c.log = append(c.log, name)
		return c.awaitProgress(healed, recovery, c.members[:]...)
	})
}

func (w *world) check(forgotten int64) (all []*history) {
	for _, c := range w.cells {
		unseen, err := c.unseenRequests(patience)
		assert.NoError(w.t, err)
		assert.Empty(w.t, unseen, "requests that no run saw: seed %d, %s", *seed, c.target.Pair)
		h := c.stop()
		h.forgotten = forgotten
		assert.Empty(w.t, h.violations(c.target.String()), "seed %d, %s", *seed, c.target.Pair)
		operations.Add(int64(len(h.returns())))
		updates.Add(int64(len(h.increments)))
		all = append(all, h)
	}
	return all
}

// The short schedule gives each server most faults once, shared out among its
// strategies. The long one gives each strategy all of them, over and over.
func TestFaults(t *testing.T) {
	for _, kind := range target.Kinds {
		t.Run(string(kind), func(t *testing.T) {
			takeSlot(t)
			var restarts []*servers.Server
			switch kind {
			case target.SQLite:
			case servers.PgBouncer:
				pg := servers.Start(t, servers.Postgres)
				restarts = append(restarts, servers.StartPgBouncer(t, pg), pg)
			default:
				restarts = append(restarts, servers.Start(t, kind))
			}
			w := newWorld(t, kind, append(restarts, nil)[0])
			defer w.check(0)

			random := rand.New(rand.NewPCG(*seed, uint64(len(kind))))
			schedule := faultsFor(w.cells[0].target)
			for done := false; !done; done = len(w.cells[0].log)*len(target.Pairs()) >= *atLeast {
				random.Shuffle(len(schedule), func(i, j int) { schedule[i], schedule[j] = schedule[j], schedule[i] })
				for at := 0; at < len(schedule); at += len(w.cells) {
					if !w.each(func(i int, c *cell) error { return c.strike(schedule[(at+i)%len(schedule)]) }) {
						return
					}
				}
				for _, server := range restarts {
					thaw := w.freezeHolders()
					server.Kill()
					time.Sleep(time.Duration(random.Int64N(int64(ttl / 4))))
					server.Restart()
					if thaw(); !w.recover(string(server.Kind) + " killed and restarted") {
						return
					}
				}
			}
		})
	}
}

// freezeHolders makes sure that a fault of the server finds a lock held in each
// cell. thaw gives a successor a moment, then lets the old holders carry on.
func (w *world) freezeHolders() (thaw func()) {
	var wg sync.WaitGroup
	for _, c := range w.cells {
		wg.Go(func() { assert.NoError(w.t, c.arm(c.members[0], holding, "stop")) })
	}
	wg.Wait()
	return func() {
		for _, c := range w.cells {
			c.wake()
		}
		time.Sleep(ttl / 8)
		for _, c := range w.cells {
			c.members[0].Continue()
		}
	}
}

func (w *world) retarget(addr string) {
	for _, c := range w.cells {
		for _, link := range c.links {
			link.Retarget(addr)
		}
	}
}

func TestStandbyPromoted(t *testing.T) {
	for name, lagging := range map[string]bool{"in sync": false, "lagging": true} {
		t.Run(name, func(t *testing.T) {
			takeSlot(t)
			primary := servers.Start(t, servers.Postgres)
			replication := proxy.Start(t, primary.Addr)
			standby := primary.StartReplica(t, servers.Upstream(replication.Addr()))
			if !lagging {
				admin := primary.Admin().Open(t)
				for _, statement := range []string{"ALTER SYSTEM SET synchronous_standby_names = '*'", "SELECT pg_reload_conf()"} {
					_, err := admin.Exec(statement)
					require.NoError(t, err)
				}
			}
			w := newWorld(t, servers.Postgres, primary)
			if standby.CatchUp(); lagging {
				replication.Drop()
			}
			for _, c := range w.cells {
				require.NoError(t, c.awaitProgress(now(), patience))
			}

			thaw := w.freezeHolders()
			primary.Kill()
			killed := now()
			replication.Reset()
			w.retarget(standby.Addr) // before it is a primary
			time.Sleep(ttl / 4)
			standby.Promote()
			thaw()
			w.recover("standby promoted")
			for _, c := range w.cells { // more updates on the new primary
				require.NoError(t, c.awaitProgress(now(), patience))
			}
			if !lagging {
				w.check(0)
				return
			}
			for _, h := range w.check(killed) {
				h.forgotten = 0
				require.NotEmpty(t, h.noLostUpdate(), "the standby was not lagging")
			}
		})
	}
}

func TestClientPointedAtAReplica(t *testing.T) {
	primary := servers.Start(t, servers.MySQL)
	replica := primary.StartReplica(t)
	w := newWorld(t, servers.MySQL, primary)
	defer w.check(0)
	replica.CatchUp()
	w.each(func(_ int, c *cell) error {
		return c.strike(fault{name: "pointed at a replica", inject: func(c *cell, m *member, _ time.Duration) error {
			m.link.Retarget(replica.Addr)
			defer m.link.Retarget(primary.Addr)
			since := now() // an earlier call may have committed on the primary, however late it returns
			if err := c.await(since, patience, func() []string { return unrefused(c, since) }); err != nil {
				return err
			}
			c.mu.Lock()
			defer c.mu.Unlock()
			if m.called > since {
				return errors.New("something succeeded on the replica")
			}
			return nil
		}})
	})
}

// unrefused lists the workloads that have not been told of a replica.
func unrefused(c *cell, since int64) []string {
	return slices.DeleteFunc([]string{"exclusive", "read-write", "permits", "multi-key", "fair", "order", "charge", "txlock", "txlock-all", "handler"}, func(name string) bool {
		return slices.ContainsFunc(c.events, func(e event) bool {
			return e.Workload == name && e.Call > since && strings.Contains(e.Err, "replica")
		})
	})
}
