package chaos

import (
	"context"
	"database/sql"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
)

// TestFullPools gives each worker a pool of 4 that its own transactions keep full.
// Work queues for connections there, so it is held to patience and not to recovery.
func TestFullPools(t *testing.T) {
	t.Parallel()
	// Under the race detector each cell needs most of a core, so there they take turns.
	groups := map[string][]target.Pair{
		"uniquekey": {{Strategy: "uniquekey", Kind: servers.MySQL}},
		"forupdate": {{Strategy: "forupdate", Kind: servers.Postgres}},
		"advisory":  {{Strategy: "advisory", Kind: servers.Postgres}},
	}
	if *atLeast > 0 {
		clear(groups)
		for _, kind := range target.Kinds {
			groups[string(kind)] = target.Pairs(kind)
		}
	}
	for name, pairs := range groups {
		t.Run(name, func(t *testing.T) {
			takeSlot(t)
			w := &world{t: t}
			for _, pair := range pairs {
				w.cells = append(w.cells, newCell(t, target.New(t, pair), *seed, spec{SmallPool: true, FullPool: true}))
			}
			defer w.check(0)
			w.each(func(_ int, c *cell) error {
				if err := c.strike(fault{name: "callers hang up", inject: load("hang-up")}); err != nil {
					return err
				}
				// So far, nothing has gone wrong outside the workers.
				assert.Empty(t, c.casualties(), "seed %d, %s", *seed, c.target.Pair)
				if c.target.Kind == target.SQLite {
					return nil
				}
				return c.strike(fault{name: "sessions terminated", inject: atOnce(terminateSessions)})
			})
		})
	}
}

// casualties lists the leases lost, and the patient calls that got no connection.
func (c *cell) casualties() []event {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.events), func(e event) bool {
		starved := !e.Impatient && e.Workload != "hang-up" && strings.Contains(e.Err, "unavailable")
		return e.Type != "lost" && !starved
	})
}

// fillPool runs more transactions than the pool has connections, without a rest.
// Some take a lock on a free key while they hold their connection.
func (w *worker) fillPool() {
	transact := func(ctx context.Context, key string) error {
		tx, err := w.db.BeginTx(ctx, &sql.TxOptions{ReadOnly: true}) // not SQLite's one writer
		if err != nil {
			return err
		}
		defer tx.Rollback()
		w.pause(ttl / 10)
		if w.intN(4) > 0 {
			return nil
		}
		var opts []lock.Option
		if w.Strategy == "forupdate" { // it has room for two locks, whose holders wait for the pool
			opts = append(opts, lock.WithWait(ttl/4))
		}
		return w.locker.Do(ctx, key, func(context.Context) error { return nil }, opts...)
	}
	for range smallPoolSize + 1 {
		go func() {
			for key := fmt.Sprint("application ", os.Getpid(), w.intN(1<<30)); ; {
				if err := transact(context.Background(), key); err != nil {
					emit(event{Type: "return", Workload: "application", Return: now(), Err: err.Error()})
					w.pause(ttl / 10)
				}
			}
		}()
	}
}
