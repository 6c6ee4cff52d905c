package chaos

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sqllock/sqllock/integration/internal/proxy"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
)

// recovery is how soon after a fault heals everything must have moved.
const recovery = ttl + 2*time.Second

// A fault strikes one member, lasts for about d, and has healed on return.
type fault struct {
	name       string
	needServer bool
	noPooler   bool
	longOnly   bool // left out of the short schedule, which has one like it
	inject     func(c *cell, m *member, d time.Duration) error
}

var faults = []fault{
	{name: "kill -9 of a holder", inject: kill(holding)},
	{name: "kill -9 of a waiter", inject: kill(waiting)},
	{name: "kill -9 in a guarded transaction", inject: kill(guarded)},
	{name: "kill -9 in a txlock", longOnly: true, inject: kill(inTxlock)},
	{name: "SIGSTOP of a holder", inject: freeze(holding)},
	{name: "SIGSTOP of a waiter", inject: freeze(waiting)},
	{name: "SIGSTOP in a guarded transaction", inject: freezeInTransaction(guarded)},
	{name: "SIGSTOP in a job's, an order's or a handler's transaction", inject: freezeInTransaction(inJob)},
	{name: "SIGSTOP in a txlock", inject: freezeInTxlock},
	{name: "pool exhausted", inject: load("exhaust")},
	{name: "callers hang up", longOnly: true, inject: load("hang-up")},
	{name: "silent drop", needServer: true, inject: onLink((*proxy.Proxy).Drop)},
	{name: "requests dropped", needServer: true, longOnly: true, inject: onLink((*proxy.Proxy).DropRequests)},
	{name: "replies dropped", needServer: true, inject: onLink((*proxy.Proxy).DropReplies)},
	{name: "delay", needServer: true, inject: onLink(func(p *proxy.Proxy) { p.Delay(150 * time.Millisecond) })},
	{name: "reset", needServer: true, longOnly: true, inject: atOnce(func(_ *cell, m *member) error { m.link.Reset(); return nil })},
	{name: "reply lost", needServer: true, inject: atOnce(loseReplies)},
	{name: "sessions terminated", needServer: true, inject: atOnce(terminateSessions)},
	{name: "server out of connections", needServer: true, noPooler: true, inject: refuseConnections},
}

func faultsFor(tg target.Target) []fault {
	return slices.DeleteFunc(slices.Clone(faults), func(f fault) bool {
		return f.needServer && tg.Kind == target.SQLite || f.noPooler && tg.Kind == servers.PgBouncer || f.longOnly && *atLeast == 0
	})
}

// strike injects a fault and checks the recovery.
func (c *cell) strike(f fault) error {
	m := c.members[c.random.IntN(len(c.members))]
	d := ttl/4 + time.Duration(c.random.Int64N(int64(ttl*5/4)))
	c.log = append(c.log, fmt.Sprintf("%s, on %s, for %v", f.name, m, d.Round(time.Millisecond)))
	before := m.Process
	if err := f.inject(c, m, d); err != nil {
		return err
	}
	survivors := slices.DeleteFunc(slices.Clone(c.members[:]), func(other *member) bool { return other == m && m.Process != before })
	if err := c.awaitRecovery(survivors); err != nil {
		return err
	}
	if m.Process == before {
		return nil
	}
	return c.await(now(), patience, func() []string { // a replacement is up before the next fault
		if m.moved == 0 {
			return []string{m.String()}
		}
		return nil
	})
}

func (c *cell) awaitRecovery(survivors []*member) error {
	switch {
	case !c.spec.SmallPool:
		return c.awaitProgress(now(), recovery, survivors...)
	case !c.spec.FullPool:
		return c.awaitProgress(now(), patience, survivors...)
	}
	// Beside a full pool, LockAll returns ErrBusy after waiting a second for a lease. It
	// is sure to succeed only while the leases on its keys rest.
	if err := c.awaitWorkloads(now(), patience, except(c.spec.Workloads, "txlock-all"), survivors...); err != nil {
		return err
	}
	defer c.suspend([]string{"multi-key"}, c.members[:]...)()
	return c.awaitWorkloads(now(), patience, []string{"txlock-all"})
}

type injection = func(c *cell, m *member, d time.Duration) error

func kill(point string) injection {
	return func(c *cell, m *member, _ time.Duration) error {
		err := c.arm(m, point, "kill")
		m.Kill()
		c.mu.Lock()
		m.moved = 0
		c.mu.Unlock()
		c.launch(m)
		return err
	}
}

func freeze(point string) injection {
	return func(c *cell, m *member, d time.Duration) error {
		err := c.arm(m, point, "stop")
		if point == holding {
			d = max(d, ttl*5/4) // long enough for a successor
		}
		time.Sleep(d)
		m.Continue()
		return err
	}
}

// freezeInTransaction stays frozen until the others have got past it, which takes
// one TTL for the lease and one for the guard.
func freezeInTransaction(point string) injection {
	return func(c *cell, m *member, d time.Duration) error {
		if c.target.Kind == target.SQLite { // it has the one write lock
			return freeze(point)(c, m, d)
		}
		exempt := slices.Clone(blockGuards)
		if !c.target.Kind.IsPostgres() {
			exempt = append(exempt, "txlock")
		}
		defer c.suspend(exempt, c.members[:]...)()
		if c.target.Kind.IsPostgres() { // nothing gets past a frozen txlock
			defer c.suspend([]string{"txlock"}, m)()
		}
		defer m.Continue()
		if err := c.arm(m, point, "stop"); err != nil {
			return err
		}
		return c.awaitWorkloads(now(), 2*ttl+recovery, except(c.spec.Workloads, exempt...))
	}
}

// blockGuards lists the workloads that rest while a holder is frozen in its
// transaction. A txlock cannot end that session, and while it waits with another key
// in hand it blocks the guard that could. On InnoDB it also blocks the readers behind
// it, whose leases keep out the writer who could.
var blockGuards = []string{"txlock-all", "hang-up"}

func except(all []string, names ...string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(name string) bool { return slices.Contains(names, name) })
}

// freezeInTxlock checks that a frozen txlock blocks its own key and no other, and
// that the guards which wait for it leave it to commit.
func freezeInTxlock(c *cell, m *member, d time.Duration) error {
	if c.target.Kind == target.SQLite { // it has the one write lock
		return freeze(inTxlock)(c, m, d)
	}
	defer c.suspend(blockGuards, c.members[:]...)()
	// With the key's lease in another member's hands, a guard starts to wait at once.
	defer c.suspend([]string{txlockKey}, m)()
	if err := c.arm(m, inTxlock, "stop"); err != nil {
		return err
	}
	frozen := now()
	err := c.awaitWorkloads(frozen, 2*ttl+recovery, except(except(c.spec.Workloads, blockGuards...), "txlock", txlockKey))
	time.Sleep(ttl*5/4 - time.Duration(now()-frozen)) // a guard ends a former holder after one TTL
	thawed := now()
	if m.Continue(); err != nil {
		return err
	}
	return c.await(thawed, recovery, func() []string {
		if slices.ContainsFunc(c.events, func(e event) bool {
			return e.Workload == "txlock" && e.Acked && e.From < frozen && e.Return > thawed
		}) {
			return nil
		}
		return []string{"txlock"}
	})
}

// load has the member start a load of its own, while it holds a lease that must survive.
func load(name string) injection {
	return func(c *cell, m *member, d time.Duration) error {
		err := c.arm(m, holding, "tell")
		m.Send(name)
		time.Sleep(max(d, ttl))
		m.Send("heal")
		return err
	}
}

func onLink(start func(*proxy.Proxy)) injection {
	return func(c *cell, m *member, d time.Duration) error {
		err := c.arm(m, guarded, "tell")
		start(m.link)
		time.Sleep(d)
		m.link.Heal()
		return err
	}
}

func atOnce(do func(*cell, *member) error) injection {
	return func(c *cell, m *member, _ time.Duration) error {
		if err := c.arm(m, guarded, "tell"); err != nil {
			return err
		}
		return do(c, m)
	}
}

// refuseConnections has the server take no more of the cell's connections, and cuts
// the member's. PgBouncer is spared, as it waits 15 s after a refusal.
func refuseConnections(c *cell, m *member, d time.Duration) error {
	if err := c.arm(m, inJob, "tell"); err != nil {
		return err
	}
	c.target.Server.LimitConnections(c.t, 1)
	defer c.target.Server.LimitConnections(c.t, 10_000)
	since := now()
	m.link.Reset()
	time.Sleep(d)
	return c.await(since, patience, func() []string {
		if slices.ContainsFunc(c.events, func(e event) bool {
			return e.Return > since && (strings.Contains(e.Err, "too many connections") || strings.Contains(e.Err, "max_user_connections"))
		}) {
			return nil
		}
		return []string{"a refusal"}
	})
}

// loseReplies loses the reply to a commit, then to whatever comes next, three times.
func loseReplies(c *cell, m *member) error {
	commit := []byte("COMMIT")
	if c.target.Kind.IsPostgres() {
		commit = []byte("commit\x00")
	}
	for _, match := range [][]byte{commit, nil, nil, nil} {
		select {
		case <-m.link.LoseReply(match):
		case <-time.After(patience):
			return fmt.Errorf("%s sent no %q", m, match)
		}
	}
	return nil
}

// terminateSessions ends every session of the cell, the holders' among them.
func terminateSessions(c *cell, _ *member) error {
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	db, err := dburl.Open(c.target.ForQueries().URL())
	if err != nil {
		return err
	}
	defer db.Close()
	if c.target.Kind.IsPostgres() {
		_, err = db.ExecContext(ctx, "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_user AND pid <> pg_backend_pid()")
		return err
	}
	db.SetMaxOpenConns(1)
	var ids string
	if err := db.QueryRowContext(ctx, "SELECT GROUP_CONCAT(id) FROM information_schema.processlist WHERE id <> CONNECTION_ID()").Scan(&ids); err != nil {
		return err
	}
	for id := range strings.SplitSeq(ids, ",") {
		_, _ = db.ExecContext(ctx, "KILL "+id) // it may have gone
	}
	return nil
}
