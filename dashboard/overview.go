package dashboard

import (
	"context"
	"slices"
	"time"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/tasks"
)

const (
	// overviewRows is how many of each sort are listed. The rest are a link away.
	overviewRows = 5
	// maxRunning is how many jobs with open runs are checked for their instance.
	maxRunning = 1000
	// recoveredFor is how long a failure is shown after the job has succeeded again.
	recoveredFor = 24 * time.Hour
)

type overview struct {
	Tiles     []tile
	Calm      bool
	Failed    []scheduler.Failure
	Overdue   []jobRow
	Abandoned []jobRow
	Kinds     []kindRow // that need attention
	// Elsewhere are the namespaces that the tiles leave out. With Unlisted, there may be more.
	Elsewhere []string
	Unlisted  bool
}

// A tile counts one sort of thing that needs attention.
type tile struct {
	Label, Status, Address string
	Count                  count
}

func loadOverview(ctx context.Context, rd *reader, v *view) error {
	o := &overview{Unlisted: len(v.Namespaces) == maxNamespaces}
	o.Elsewhere = slices.DeleteFunc(append([]string{""}, v.Namespaces...), func(name string) bool { return name == v.Namespace() })
	if err := o.readJobs(ctx, v.jobs, v); err != nil {
		return err
	}
	if err := o.readTasks(ctx, v.tasks, v); err != nil {
		return err
	}
	requests, err := readRequests(ctx, rd.db, v.Namespace())
	if err != nil {
		return err
	}
	requests.List = first(slices.DeleteFunc(requests.List, func(u idempotency.Unsettled) bool { return u.Running }))
	v.Requests = requests
	o.Tiles = append(o.Tiles, tile{"Unknown outcomes", "unknown", v.Link("requests"), v.Requests.Total})

	locks, err := admin.LongestHeld(ctx, rd.db, v.Namespace(), overviewRows)
	if err != nil {
		return err
	}
	v.Findings, err = rd.inspect(ctx)
	o.Calm = !slices.ContainsFunc(o.Tiles, func(t tile) bool { return t.Count.N > 0 }) &&
		!slices.ContainsFunc(v.Findings, func(f admin.Finding) bool { return f.Level == admin.Bad })
	v.Locks, v.Overview = lockRows(locks), o
	return err
}

func (o *overview) readJobs(ctx context.Context, s *scheduler.Scheduler, v *view) error {
	failures, err := s.Failures(ctx, scheduler.FailureQuery{Limit: pageSize + 1})
	if err != nil {
		return err
	}
	// These come last, so they take no other's place on the page.
	failures = slices.DeleteFunc(failures, func(f scheduler.Failure) bool { return f.Recovered && v.Now.Sub(f.Start) >= recoveredFor })
	failures, next := page(failures, 0)
	o.Tiles = append(o.Tiles, tile{"Failed or missed jobs", "failed", v.Link("jobs", "show", "failed"), count{len(failures), next != ""}})

	late, err := s.Find(ctx, scheduler.JobQuery{Overdue: overdueAfter, Limit: pageSize + 1})
	late, next = page(late, 0)
	for _, j := range late {
		if row := newJobRow(j, v.Now); row.Overdue {
			o.Overdue = append(o.Overdue, row)
		}
	}
	o.Tiles = append(o.Tiles, tile{"Overdue jobs", "overdue", v.Link("jobs", "show", "overdue"), count{len(o.Overdue), next != ""}})
	o.Failed, o.Overdue = first(failures), first(o.Overdue)
	if err != nil {
		return err
	}

	running, err := s.Find(ctx, scheduler.JobQuery{Open: true, Limit: maxRunning})
	for _, j := range running {
		if row := newJobRow(j, v.Now); row.Status == "gone" || row.Status == "unserved" {
			o.Abandoned = append(o.Abandoned, row)
		}
	}
	if len(o.Abandoned) > 0 {
		o.Tiles = append(o.Tiles, tile{"Jobs whose instance is gone", "gone", v.Link("jobs", "show", "running"), count{len(o.Abandoned), len(running) == maxRunning}})
	}
	o.Abandoned = first(o.Abandoned)
	return err
}

func (o *overview) readTasks(ctx context.Context, q *tasks.Queue, v *view) error {
	kinds, err := readKinds(ctx, q)
	var dead, backlog, abandoned count
	for _, k := range kinds {
		dead, abandoned = dead.plus(k.Dead), abandoned.plus(k.Abandoned)
		if k.Behind {
			backlog = backlog.plus(k.Waiting)
		}
	}
	o.Kinds = first(slices.DeleteFunc(kinds, func(k kindRow) bool { return k.Dead.N == 0 && k.Abandoned.N == 0 && !k.Behind }))
	o.Tiles = append(o.Tiles, tile{"Dead tasks", "dead", v.Link("tasks"), dead}, tile{"Tasks in a backlog", "behind", v.Link("tasks", "state", "waiting"), backlog})
	if abandoned.N > 0 {
		o.Tiles = append(o.Tiles, tile{"Tasks whose instance is gone", "gone", v.Link("tasks", "state", "running"), abandoned})
	}
	return err
}

func first[T any](rows []T) []T { return rows[:min(len(rows), overviewRows)] }
