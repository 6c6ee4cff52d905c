package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sqllock/sqllock/scheduler"
)

type recordRow struct {
	Tick     time.Time `json:"tick"`
	LastTick time.Time `json:"last_tick"`
	OnDemand bool      `json:"on_demand"`
	Attempt  int       `json:"attempt"`
	Instance string    `json:"instance"`
	Start    time.Time `json:"start"`
	Took     float64   `json:"duration_seconds"`
	Outcome  string    `json:"outcome"`
	Error    string    `json:"error,omitempty"`
}

func newRecordRow(r scheduler.Record) recordRow {
	return recordRow{r.Tick, r.LastTick, r.OnDemand, r.Attempt, r.Instance, r.Start, r.Duration.Seconds(), string(r.Outcome), redact(r.Error)}
}

// withScheduler is an action on a scheduler that runs nothing.
func (a *app) withScheduler(fn func(context.Context, *scheduler.Scheduler, []string) error) func(*cobra.Command, []string) error {
	return action(func(ctx context.Context, args []string) error {
		db, err := a.connect(ctx)
		if err != nil {
			return err
		}
		s, err := scheduler.Manage(db.Handle, a.namespace)
		if err != nil {
			return err
		}
		err = fn(ctx, s, args)
		if errors.Is(err, scheduler.ErrRerunRefused) || errors.Is(err, scheduler.ErrChanged) {
			return exit{exitUsage, err}
		}
		return err
	})
}

func (a *app) jobsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "jobs",
		Short:   "List scheduled jobs, see their history, and pause, resume, run or delete them",
		Example: "  sqllock jobs\n  sqllock jobs history NAME\n  sqllock jobs pause NAME",
		Args:    cobra.NoArgs,
		RunE:    a.withScheduler(a.listJobs),
	}
	var limit uint16
	historyCmd := &cobra.Command{
		Use:   "history JOB",
		Short: "Show what became of a job's ticks, the latest first",
		Args:  cobra.ExactArgs(1),
		RunE: a.withScheduler(func(ctx context.Context, s *scheduler.Scheduler, args []string) error {
			return a.showHistory(ctx, s, args[0], int(limit))
		}),
	}
	historyCmd.Flags().Uint16VarP(&limit, "limit", "n", 20, "show at most `n` records")
	control := func(use, short string, do func(*scheduler.Scheduler, context.Context, string) error) *cobra.Command {
		return &cobra.Command{Use: use + " JOB", Short: short, Args: cobra.ExactArgs(1),
			RunE: a.withScheduler(func(ctx context.Context, s *scheduler.Scheduler, args []string) error { return do(s, ctx, args[0]) })}
	}
	cmd.AddCommand(historyCmd,
		control("pause", "Stop every host from starting a job", (*scheduler.Scheduler).Pause),
		a.startCommand("resume", "Undo pause", (*scheduler.Scheduler).Resume, (*scheduler.Scheduler).ResumeIf),
		a.startCommand("run-now", "Have one host run a job once, outside its schedule", (*scheduler.Scheduler).RunNow, (*scheduler.Scheduler).RunNowIf),
		control("delete", "Delete a job or a stored schedule; an instance that still adds the job makes it again", (*scheduler.Scheduler).Unschedule),
		a.rerunCommand(),
	)
	return a.withJSON(cmd)
}

func (a *app) listJobs(ctx context.Context, s *scheduler.Scheduler, _ []string) error {
	type row struct {
		Name      string     `json:"name"`
		Spec      string     `json:"spec"`
		Kind      string     `json:"kind,omitempty"`
		Paused    bool       `json:"paused"`
		Served    bool       `json:"served"`
		Abandoned bool       `json:"abandoned"`
		Next      time.Time  `json:"next"`
		Last      *recordRow `json:"last"`
		AsOf      time.Time  `json:"as_of"`
		zone      *time.Location
		latest    scheduler.Outcome
	}
	var rows []row
	for q := (scheduler.JobQuery{Limit: 1000, Recent: 1}); ; {
		jobs, err := s.Find(ctx, q)
		if err != nil {
			return err
		}
		if len(jobs) == 0 {
			break
		}
		for _, j := range jobs {
			r := row{j.Name, j.Spec, j.Kind, j.Paused, j.Served, j.Abandoned, j.Next, nil, j.AsOf, j.Location, j.Latest.Outcome}
			if len(j.Recent) > 0 {
				r.Last = new(newRecordRow(j.Recent[0]))
			}
			rows, q.From = append(rows, r), j.Name+"\x00"
		}
	}
	return show(a, rows, "JOB,SCHEDULE,NEXT,LAST TICK,OUTCOME,NOTE", func(r row) []string {
		next, last := clock(r.Next.In(r.zone)), cmp.Or(r.Last, &recordRow{})
		if r.Paused {
			next = "paused"
		}
		var notes []string
		if r.latest != "" && string(r.latest) != last.Outcome {
			notes = append(notes, "before that: "+string(r.latest))
		}
		switch {
		case r.Abandoned:
			notes = append(notes, "its instance is gone")
		case !r.Served:
			notes = append(notes, "no live instance")
		}
		return []string{r.Name, r.Spec, next, clock(last.LastTick.In(r.zone)), last.Outcome, strings.Join(notes, "; ")}
	})
}

func (a *app) showHistory(ctx context.Context, s *scheduler.Scheduler, name string, limit int) error {
	jobs, err := s.Find(ctx, scheduler.JobQuery{Names: []string{name}})
	if err != nil {
		return err
	}
	records, err := s.History(ctx, scheduler.Query{Job: name, Limit: limit})
	if err != nil {
		return err
	}
	job := scheduler.Job{Location: time.UTC} // a history outlasts its job
	if len(jobs) > 0 {
		job = jobs[0]
	} else if len(records) == 0 {
		return fmt.Errorf("%w: %q", scheduler.ErrUnknownJob, name)
	}
	var rows []recordRow
	for _, r := range records {
		if r.Outcome == scheduler.Running && !job.AsOf.IsZero() {
			r.Duration = max(job.AsOf.Sub(r.Start), 0)
		}
		rows = append(rows, newRecordRow(r))
	}
	local := func(t time.Time) string { return clock(t.In(job.Location)) }
	return show(a, rows, "TICK,ATTEMPT,OUTCOME,INSTANCE,STARTED,TOOK,ERROR", func(r recordRow) []string {
		tick := local(r.Tick)
		if r.OnDemand {
			tick += " (on demand)"
		} else if !r.LastTick.Equal(r.Tick) {
			tick += " to " + local(r.LastTick)
		}
		if r.Attempt == 0 {
			return []string{tick, "", r.Outcome, "", "", "", ""}
		}
		if r.Outcome == string(scheduler.Running) && job.Abandoned {
			r.Error = "its instance is gone"
		}
		return []string{tick, fmt.Sprint(r.Attempt), r.Outcome, r.Instance, local(r.Start), span(r.Took), r.Error}
	})
}
