// Package kinds tests read-write, semaphore, multi-key and fair locks, and
// elections, where the conformance suite cannot: across processes, and with the guard.
package kinds

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sqllock/sqllock/election"
	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/lock/driver"
)

const (
	ttl      = 2 * time.Second
	patience = 40 * time.Second
)

func TestMain(m *testing.M) {
	proc.Register("hold", holdProcess)
	proc.Dispatch()
	goleak.VerifyTestMain(m)
}

// holdProcess takes a lock in some way and keeps it. It says "waiting" once it
// has found that it must.
func holdProcess(args []string) error {
	ctx, way := context.Background(), args[2]
	db, err := dburl.Open(args[0])
	if err != nil {
		return err
	}
	d, _ := db.Strategy(args[1])
	locker, err := lock.New(d, lock.WithTTL(ttl))
	if err != nil {
		return err
	}
	keep := func(ctx context.Context) error {
		fmt.Println("holding")
		<-ctx.Done()
		return context.Cause(ctx)
	}
	if way == "in line" { // until it is told to leave
		return locker.Do(ctx, "k", func(context.Context) error {
			fmt.Println("holding")
			_, err := fmt.Scanln(new(string))
			return err
		}, lock.Fair(), lock.WithTTL(time.Minute))
	}
	if way == "leader" {
		e, err := election.New(db.Handle, locker, "k")
		if err != nil {
			return err
		}
		if _, err := e.Leader(ctx); err == nil {
			fmt.Println("waiting")
		}
		return e.Run(ctx, keep)
	}
	keys := []string{"k"}
	if way == "all" {
		keys = []string{"k", "a", "z"}
	}
	opts := map[string][]lock.Option{"reader": {lock.Shared()}, "permit": {lock.WithPermits(2)}, "fair": {lock.Fair()}}[way]
	if err := locker.DoAll(ctx, keys, keep, append(opts, lock.WithWait(0))...); !errors.Is(err, lock.ErrBusy) {
		return err
	}
	fmt.Println("waiting")
	return locker.DoAll(ctx, keys, keep, opts...)
}

func canElect(p target.Pair) bool { return p.Strategy != "forupdate" || !p.Kind.IsPostgres() }

// The last waiter gets in once a holder, and the waiter before it, have been killed.
func TestHolderAndWaiterKilled(t *testing.T) {
	for _, c := range []struct {
		name          string
		holders       []string
		victim, heir  string
		survivorsStay bool
	}{
		{name: "read-write", holders: []string{"reader", "reader"}, victim: "writer", heir: "writer"},
		{name: "permits", holders: []string{"permit", "permit"}, victim: "permit", heir: "permit", survivorsStay: true},
		{name: "multi-key", holders: []string{"writer"}, victim: "all", heir: "all"},
		{name: "fair", holders: []string{"fair"}, victim: "fair", heir: "fair"},
		{name: "election", holders: []string{"leader"}, victim: "leader", heir: "leader"},
	} {
		pairs := target.Pairs(servers.Postgres, servers.MySQL, target.SQLite) // TestFaults kills them on the others too
		pairs = slices.DeleteFunc(pairs, func(p target.Pair) bool { return c.heir == "leader" && !canElect(p) })
		t.Run(c.name, func(t *testing.T) {
			target.Each(t, pairs, func(t *testing.T, tg target.Target) {
				launch := func(way, expect string) *proc.Process {
					p := proc.Start(t, "hold", tg.URL(), tg.Strategy, way)
					p.Expect(expect, patience)
					return p
				}
				var holders []*proc.Process
				for _, way := range c.holders {
					holders = append(holders, launch(way, "holding"))
				}
				victim := launch(c.victim, "waiting")
				heir := launch(c.heir, "waiting")
				require.Equal(t, []string{"waiting"}, victim.Lines())
				victim.Kill()
				if c.survivorsStay {
					holders = holders[:1]
				}
				for _, holder := range holders {
					require.Equal(t, []string{"waiting"}, heir.Lines())
					holder.Kill()
				}
				heir.Expect("holding", patience)
			})
		})
	}
}

func TestFairOrderAcrossProcesses(t *testing.T) {
	target.Each(t, target.Pairs(), func(t *testing.T, tg target.Target) {
		c := tg.Connect(t)
		client, err := c.Driver.Open()
		require.NoError(t, err)
		defer client.Close(t.Context())
		lease := acquire(t, c.Locker(t), k)
		var line []*proc.Process
		for len(line) < 3 {
			p := proc.Start(t, "hold", tg.URL(), tg.Strategy, "in line")
			line = append(line, p)
			require.Eventually(t, func() bool {
				tickets, err := client.(driver.Queue).Tickets(t.Context(), "k")
				return err == nil && len(tickets) == len(line)
			}, patience, 20*time.Millisecond)
		}
		require.NoError(t, lease.Release(t.Context()))
		for _, p := range line { // one that overtook would keep the key
			p.Expect("holding", patience)
			p.Send("leave")
		}
	})
}
