package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/sqllock/sqllock/scheduler"
)

func describeJob(ctx context.Context, c *change) error {
	if err := c.findJob(ctx); err != nil {
		return err
	}
	c.Seen = exact(c.Job.AsOf)
	tick, err := moment(c.query, "tick")
	if err == nil && !tick.IsZero() {
		c.Job.History, err = c.jobs.History(ctx, scheduler.Query{Job: c.Job.Name, Since: tick, Before: tick.Add(time.Microsecond), Limit: 1})
		c.Ticks = []time.Time{tick}
	}
	return err
}

func (c *change) seenJob() (scheduler.Job, error) {
	asOf, err := c.seenTime()
	return scheduler.Job{Name: c.Get("name"), AsOf: asOf}, err
}

func onJob(do func(*scheduler.Scheduler, context.Context, scheduler.Job) error, notice string) func(context.Context, *change) (string, error) {
	return func(ctx context.Context, c *change) (string, error) {
		seen, err := c.seenJob()
		if err != nil {
			return "", err
		}
		return fmt.Sprintf(notice, c.named("name")), do(c.jobs, ctx, seen)
	}
}

func rerun(ctx context.Context, c *change) (string, error) {
	seen, badVersion := c.seenJob()
	tick, badTick := moment(c.query, "tick")
	if err := cmp.Or(badVersion, badTick); err != nil {
		return "", err
	}
	return "a rerun of " + c.named("name") + " was asked for, for the tick " + clock(tick) + ".", c.jobs.RerunIf(ctx, seen, tick)
}

// describeMissed lists the ticks of a range, unless they are more than one call takes.
func describeMissed(ctx context.Context, c *change) error {
	if err := c.findJob(ctx); err != nil {
		return err
	}
	first, err := moment(c.query, "tick")
	if err != nil {
		return err
	}
	records, err := c.jobs.History(ctx, scheduler.Query{Job: c.Job.Name, Since: first, Before: first.Add(time.Microsecond)})
	at := slices.IndexFunc(records, func(r scheduler.Record) bool { return r.Attempt == 0 })
	if at < 0 {
		return cmp.Or[error](err, errChanged)
	}
	c.Ticks, err = records[at].Ticks(c.Job.Spec, first)
	if len(c.Ticks) > scheduler.MaxReruns {
		c.Ticks = nil
	}
	c.Seen = exact(c.Job.AsOf)
	return err
}

func rerunMissed(ctx context.Context, c *change) (string, error) {
	first, badFirst := moment(c.Form, "first")
	last, badLast := moment(c.Form, "last")
	if err := cmp.Or(badFirst, badLast); err != nil {
		return "", err
	}
	n, err := c.jobs.RerunMissed(ctx, c.Get("name"), first, last)
	if err == nil && n == 0 {
		err = refusal{http.StatusConflict, "There is nothing left to do", "Each of these ticks has had an attempt, or is waiting for one."}
	}
	return fmt.Sprintf("reruns of %s were asked for, for %d of its ticks.", c.named("name"), n), err
}
