package dashboard

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sqllock/sqllock/scheduler"
)

const (
	stripLength = 12
	// overdueAfter is how late a tick is before it needs attention.
	overdueAfter = time.Minute
)

var errNoJob = refusal{http.StatusNotFound, "There is no such job", "It may have been deleted, or it may be in another namespace."}

type jobRow struct {
	scheduler.Job
	Status  string
	Overdue bool
	// Strip is the recent records, the oldest first.
	Strip []scheduler.Record
}

func newJobRow(j scheduler.Job, now time.Time) jobRow {
	row := jobRow{Job: j, Strip: slices.Clone(j.Recent)}
	row.Spec = strings.TrimPrefix(j.Spec, "CRON_TZ=UTC ")
	slices.Reverse(row.Strip)
	// A live run records each tick that it outlasts as skipped.
	row.Overdue = !j.Paused && !j.Next.IsZero() && now.Sub(j.Next) >= overdueAfter
	longAsked := func(r scheduler.Record) bool {
		return r.OnDemand && r.Outcome == scheduler.Pending && now.Sub(r.Start) >= overdueAfter
	}
	switch {
	case j.Abandoned:
		row.Status = "gone"
	case !j.Served && slices.ContainsFunc(j.Open, longAsked):
		row.Status = "unserved"
	case row.Overdue:
		row.Status = "overdue"
	case slices.ContainsFunc(j.Open, func(r scheduler.Record) bool { return r.Outcome == scheduler.Running }):
		row.Status = "running"
	default:
		row.Status = cmp.Or(string(j.Latest.Outcome), "new")
	}
	return row
}

// Clock gives a tick in the job's zone.
func (j jobRow) Clock(t time.Time) string { return t.In(j.Location).Format("Mon " + labelled) }

func loadJobs(ctx context.Context, _ *reader, v *view) error {
	q := scheduler.JobQuery{From: v.Get("from"), Contains: v.Get("q"), Limit: pageSize + 1, Recent: stripLength}
	switch v.Get("show") {
	case "":
	case "paused":
		q.Paused = true
	case "overdue":
		q.Overdue = overdueAfter
	case "running":
		q.Open = true
	case "failed":
		return loadFailedJobs(ctx, v.jobs, v)
	default:
		return badAddress(`The parameter "show" must be failed, overdue, running or paused.`)
	}
	jobs, err := v.jobs.Find(ctx, q)
	if len(jobs) > pageSize {
		jobs, v.Next = jobs[:pageSize], v.With("from", jobs[pageSize].Name)
	}
	for _, j := range jobs {
		if row := newJobRow(j, v.Now); q.Overdue == 0 || row.Overdue {
			v.Jobs = append(v.Jobs, row)
		}
	}
	return err
}

type jobPage struct {
	jobRow
	History []scheduler.Record
	Plots   []plot
}

func loadJob(ctx context.Context, _ *reader, v *view) error {
	before, err := moment(v.query, "from")
	if err != nil {
		return err
	}
	if err := v.findJob(ctx); err != nil {
		return err
	}
	history, err := v.jobs.History(ctx, scheduler.Query{Job: v.Job.Name, Before: before, Limit: pageSize + 1})
	if len(history) > pageSize {
		// A page ends between two ticks, unless the attempts at one fill it.
		end := slices.IndexFunc(history, func(r scheduler.Record) bool { return r.Tick.Equal(history[pageSize].Tick) })
		if end == 0 {
			end = pageSize
		}
		history, v.Next = history[:end], v.With("from", exact(history[end-1].Tick))
	}
	v.Title, v.Job.History, v.Job.Plots = clip(label(v.Job.Name)), history, plots(history)
	return err
}

func (v *view) findJob(ctx context.Context) error {
	jobs, err := v.jobs.Find(ctx, scheduler.JobQuery{Names: []string{v.Get("name")}, Recent: stripLength})
	if len(jobs) == 0 {
		return cmp.Or[error](err, errNoJob)
	}
	v.Job = &jobPage{jobRow: newJobRow(jobs[0], v.Now)}
	return nil
}
