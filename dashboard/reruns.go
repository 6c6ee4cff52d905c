package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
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

func runNow(ctx context.Context, c *change) (string, error) {
	seen, err := c.seenJob()
	if err != nil {
		return "", err
	}
	return "a run of " + c.named("name") + " was asked for.", c.jobs.RunNowIf(ctx, seen)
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
	first, badFirst := moment(c.query, "tick")
	last, badLast := moment(c.query, "until")
	schedule, badSpec := scheduler.Parse(c.Job.Job.Spec)
	if err := cmp.Or(badFirst, badLast, badSpec); err != nil {
		return err
	}
	for tick := first; !tick.IsZero() && !tick.After(last); tick = schedule.Next(tick) {
		if len(c.Ticks) == scheduler.MaxReruns {
			c.Ticks = nil
			break
		}
		c.Ticks = append(c.Ticks, tick)
	}
	c.Seen = exact(c.Job.AsOf)
	return nil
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
