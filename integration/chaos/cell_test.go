package chaos

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/proxy"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/reaper"
	"github.com/sqllock/sqllock/sqldb"
)

// patience bounds the harness's own waits, and never one that it is checking.
const patience = 40 * time.Second

// A cell is three workers on one database, each behind a proxy of its own, and
// an aggressive reaper.
type cell struct {
	t       *testing.T
	target  target.Target
	spec    spec
	random  *rand.Rand
	members [3]*member
	links   []*proxy.Proxy // the members', then the harness's
	admin   target.Client
	readers sync.WaitGroup

	mu     sync.Mutex
	events []event
	moved  map[string]int64 // by workload, when it last succeeded
	log    []string         // the faults so far
}

type member struct {
	*proc.Process
	url  string
	link *proxy.Proxy
	at   chan struct{}
	// Under cell.mu: when it last succeeded, and the latest start of a call that did.
	moved, called int64
}

func newCell(t *testing.T, tg target.Target, seed uint64, s spec) *cell {
	if s.Drivers == nil {
		s.Drivers = []string{tg.Strategy}
	}
	if s.Workloads == nil {
		s.Hold, s.Rest = 30*time.Millisecond, 3*time.Second
		s.Workloads = slices.DeleteFunc(slices.Clone(allWorkloads), func(name string) bool {
			if slices.Contains(queued, name) { // a queue works alike on every strategy
				return tg.Strategy != "uniquekey"
			}
			return name == "leader" && tg.Strategy == "forupdate" && tg.Kind.IsPostgres()
		})
	}
	c := &cell{t: t, target: tg, spec: s, random: rand.New(rand.NewPCG(seed, uint64(len(tg.Strategy)))), moved: map[string]int64{}}
	t.Cleanup(c.readers.Wait)
	for i := range c.members {
		own := c.link()
		c.members[i] = &member{url: own.URL(), at: make(chan struct{}, 10)}
		if c.links != nil {
			c.members[i].link = c.links[i]
		}
	}
	c.admin = c.link().Connect(t, sqldb.WithLogger(slog.New(slog.DiscardHandler)))
	for _, statement := range schema {
		c.admin.MustExec(t, statement)
	}
	for _, name := range registers {
		c.admin.MustExec(t, "INSERT INTO registers VALUES (?, 0)", name)
	}
	c.readers.Go(func() { _ = reaper.Run(t.Context(), c.admin.Handle, 100*time.Millisecond) })
	for _, m := range c.members {
		c.launch(m)
	}
	require.NoError(t, c.awaitProgress(now(), patience, c.members[:]...))
	return c
}

func (c *cell) link() target.Target {
	if c.target.Kind == target.SQLite {
		return c.target
	}
	tg, link := c.target.ForQueries().Proxied(c.t)
	c.links = append(c.links, link)
	return tg
}

func (c *cell) launch(m *member) {
	s := c.spec
	index := slices.Index(c.members[:], m)
	s.URL, s.Seed, s.Strategy = m.url, c.random.Uint64(), s.Drivers[index%len(s.Drivers)]
	s.Hasty = index == 0
	arg, _ := json.Marshal(s)
	p := proc.Start(c.t, "worker", string(arg))
	m.Process = p
	c.readers.Go(func() {
		for {
			line, err := p.Await("{", time.Hour)
			var e event
			if err != nil || json.Unmarshal([]byte(line), &e) != nil {
				return
			}
			c.record(m, e)
		}
	})
}

func (c *cell) record(m *member, e event) {
	if e.Type == "at" {
		m.at <- struct{}{}
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.events = append(c.events, e)
	switch {
	case e.Type != "return":
	case e.Impatient || e.Workload == "hang-up": // it need only return
		c.moved["hang-up"] = max(c.moved["hang-up"], e.Call)
	case e.Err == "":
		// From, where there is one, shows that the lock itself was granted anew.
		began := cmp.Or(e.From, e.Return)
		c.moved[e.Workload], m.moved = max(c.moved[e.Workload], began), max(m.moved, began)
		m.called = max(m.called, e.Call)
	}
}

// arm returns once the member has reached the point.
func (c *cell) arm(m *member, point, action string) error {
	m.Send(point + " " + action)
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		c.wake()
		select {
		case <-m.at:
			return nil
		case <-time.After(time.Second):
		}
	}
	return fmt.Errorf("%s never reached the point %q", m, point)
}

// suspend stops workloads on some members, and waits for their operations in progress.
func (c *cell) suspend(workloads []string, members ...*member) (resume func()) {
	tell := func(verb string) {
		for _, m := range members {
			m.Send(verb + " " + strings.Join(workloads, " "))
		}
	}
	tell("suspend")
	for _, m := range members {
		select {
		case <-m.at:
		case <-time.After(patience):
			c.t.Errorf("%s never finished its operations of %q", m, workloads)
		}
	}
	return func() { tell("resume") }
}

func (c *cell) wake() { c.wakeOnly(c.spec.Workloads) }

func (c *cell) wakeOnly(workloads []string) {
	for _, m := range c.members {
		m.Tell("wake " + strings.Join(workloads, " "))
	}
}

// wakeAgain is for an operation that a dead connection has failed. It leaves the
// workloads that have moved at rest, or a slow machine would never catch up.
func (c *cell) wakeAgain(stuck []string) {
	for _, name := range stuck {
		if !slices.Contains(c.spec.Workloads, name) { // a member
			c.wake()
			return
		}
	}
	if slices.Contains(stuck, "txlock") { // only a guard ends a frozen holder's session
		stuck = append(slices.Clip(stuck), txlockKey)
	}
	c.wakeOnly(stuck)
}

// awaitProgress waits until every workload, and each of the members, has
// succeeded after since.
func (c *cell) awaitProgress(since int64, limit time.Duration, members ...*member) error {
	return c.awaitWorkloads(since, limit, c.spec.Workloads, members...)
}

func (c *cell) awaitWorkloads(since int64, limit time.Duration, workloads []string, members ...*member) error {
	return c.await(since, limit, func() (stuck []string) {
		for _, name := range workloads {
			if c.moved[name] <= since {
				stuck = append(stuck, name)
			}
		}
		for _, m := range members {
			if m.moved <= since {
				stuck = append(stuck, m.String())
			}
		}
		return stuck
	})
}

// await goes on past the limit, to tell slow from stuck.
func (c *cell) await(since int64, limit time.Duration, stuck func() []string) error {
	var late []string
	c.wake()
	for n := 1; ; n++ {
		time.Sleep(10 * time.Millisecond)
		took := time.Duration(now() - since)
		c.mu.Lock()
		names := stuck()
		c.mu.Unlock()
		if n%100 == 0 {
			c.wakeAgain(names)
		}
		if late == nil && took > limit && len(names) > 0 {
			late = names
		}
		switch {
		case len(names) == 0 && late == nil:
			return nil
		case len(names) == 0 || took > limit+patience/4:
			return fmt.Errorf("no progress within %v by %q; after %v, by %q\n%s", limit, late, took.Round(time.Millisecond), names, c.timeline(since, late))
		}
	}
}

func (c *cell) timeline(since int64, workloads []string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var lines strings.Builder
	at := func(t int64) time.Duration { return time.Duration(cmp.Or(t, since) - since).Round(time.Millisecond) }
	var keys []string // which other workloads may be holding
	for _, e := range c.events {
		if slices.Contains(workloads, e.Workload) {
			keys = append(keys, e.Keys...)
		}
	}
	for _, e := range c.events {
		rival := len(e.Keys) > 0 && slices.Contains(keys, e.Keys[0])
		if e.Return > since-int64(ttl) && (rival || slices.Contains(workloads, e.Workload)) {
			fmt.Fprintf(&lines, "%s: called %v, granted %v, returned %v %s\n", e.Workload, at(e.Call), at(e.From), at(e.Return), e.Err)
		}
	}
	return lines.String()
}

// stop ends the workers and returns what they and the database have recorded.
func (c *cell) stop() *history {
	for _, m := range c.members {
		m.Kill()
	}
	// A commit may still be on its way.
	require.Eventually(c.t, func() bool {
		return !slices.ContainsFunc(c.members[:], func(m *member) bool { return m.link != nil && m.link.Open() > 0 })
	}, patience, 10*time.Millisecond)
	return c.snapshot()
}

// snapshot takes the events after the tables, so each row has its call.
func (c *cell) snapshot() *history {
	h := &history{cutoff: now()}
	require.Eventually(c.t, func() bool {
		ctx, cancel := context.WithTimeout(c.t.Context(), patience)
		defer cancel()
		return h.load(ctx, c) == nil // the pool's idle connections may be dead
	}, patience, 10*time.Millisecond)
	c.mu.Lock()
	defer c.mu.Unlock()
	h.events = slices.Clone(c.events)
	return h
}
