package chaos

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/scheduler"
)

const everySecond = "* * * * * *"

// scheduled lists the workloads that a scheduler drives. Each is the name of its job.
var scheduled = []string{"job", "tx-job", "stored-job"}

func (w *worker) schedule(name string) error {
	s, err := scheduler.New(w.db.Handle, w.locker, scheduler.WithHook(func(r scheduler.Record) {
		if r.Job == name && r.Outcome == scheduler.Succeeded {
			emit(event{Type: "return", Workload: name, Call: now() - int64(time.Since(r.Start)), Return: now()})
		} else if name == "tangle-job" && r.Error != "" {
			emit(event{Type: "failure", Workload: name, Err: r.Error})
		}
	}))
	if err != nil {
		return err
	}
	write := func(ctx context.Context, tx *sql.Tx, run scheduler.Run) error {
		return w.effect(ctx, tx, run.Job, fmt.Sprint(run.Tick.Unix()), rand.Text())
	}
	switch name {
	case "job":
		err = s.Add(name, everySecond, func(_ context.Context, run scheduler.Run) error {
			emit(event{Type: "effect", Workload: name, Keys: []string{fmt.Sprint(run.Tick.Unix())}, Call: now()})
			w.reach(holding)
			return nil
		})
	case "tx-job":
		err = s.AddTx(name, everySecond, write)
	case "tangle-job":
		err = s.AddTx(name, everySecond, func(ctx context.Context, tx *sql.Tx, run scheduler.Run) error {
			return w.untangle(ctx, tx, int(run.Tick.Unix())*7919)
		})
	default:
		err = s.HandleTx("stored", write)
		go func() { // each new worker stores it again, which must cost it no tick
			for s.Schedule(context.Background(), storedAs(name)) != nil {
				w.pause(ttl / 2)
			}
		}()
	}
	go func() { panic(s.Run(context.Background())) }()
	return err
}

func storedAs(name string) scheduler.Entry {
	return scheduler.Entry{Name: name, Kind: "stored", Spec: everySecond}
}

// leaveAndReturn removes a tenant's schedule and stores it again.
func (w *worker) leaveAndReturn(ctx context.Context, _ *event) error {
	s, err := scheduler.New(w.db.Handle, w.locker)
	if err != nil {
		return err
	}
	if err := s.Unschedule(ctx, "tenant"); err != nil && !errors.Is(err, scheduler.ErrUnknownJob) {
		return err
	}
	return s.Schedule(ctx, storedAs("tenant"))
}

// A step forward ends every lease and key that has an expiry, so only jobs run here.
func TestSteppedClock(t *testing.T) {
	takeSlot(t)
	w := &world{t: t}
	for _, pair := range target.Pairs(servers.Postgres) {
		tg := target.New(t, pair)
		tg.ShiftClock(t, 0)
		w.cells = append(w.cells, newCell(t, tg, *seed, spec{Rest: 3 * time.Second, Workloads: append([]string{"tenant"}, scheduled...)}))
	}
	defer w.check(0)
	// Each step is shorter than the last, and so stays clear of the ticks that ran early.
	for round := range min(1+*atLeast/200, 20) {
		for _, offset := range []time.Duration{time.Duration(24-round) * time.Hour, 0} {
			if !w.each(func(_ int, c *cell) error { return c.stepClock(offset) }) {
				return
			}
		}
	}
}

func (c *cell) stepClock(offset time.Duration) error {
	c.log = append(c.log, fmt.Sprintf("the clock set %v ahead", offset))
	c.target.ShiftClock(c.t, offset)
	if err := c.awaitProgress(now(), recovery); err != nil {
		return err
	}
	return c.awaitProgress(now(), recovery) // the first may have been a run from before the step
}
