package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sqllock/sqllock/tasks"
)

// withQueue is an action on a queue that runs nothing.
func (a *app) withQueue(fn func(context.Context, *tasks.Queue, []string) error) func(*cobra.Command, []string) error {
	return action(func(ctx context.Context, args []string) error {
		db, err := a.connect(ctx)
		if err != nil {
			return err
		}
		q, err := tasks.Manage(db.Handle, a.namespace)
		if err != nil {
			return err
		}
		err = fn(ctx, q, args)
		if errors.Is(err, tasks.ErrInvalid) || errors.Is(err, tasks.ErrNotDead) || errors.Is(err, tasks.ErrNotFound) || errors.Is(err, tasks.ErrPausedAgain) {
			return exit{exitUsage, err}
		}
		return err
	})
}

func (a *app) tasksCommand() *cobra.Command {
	var limit int32
	cmd := &cobra.Command{
		Use:     "tasks",
		Short:   "Count and list one-off tasks, and enqueue, cancel, pause, retry or discard them",
		Example: "  sqllock tasks\n  sqllock tasks list --state dead\n  sqllock tasks retry KIND KEY",
		Args:    cobra.NoArgs,
		RunE:    a.withQueue(func(ctx context.Context, q *tasks.Queue, _ []string) error { return a.countTasks(ctx, q, int(limit)) }),
	}
	cmd.Flags().Int32VarP(&limit, "limit", "n", 100_000, "count at most `n` tasks of each kind in each state")
	ofKind := func(use, short string, do func(*tasks.Queue, context.Context, string) error) *cobra.Command {
		return &cobra.Command{Use: use + " KIND", Short: short, Args: cobra.ExactArgs(1),
			RunE: a.withQueue(func(ctx context.Context, q *tasks.Queue, args []string) error { return do(q, ctx, args[0]) })}
	}
	cmd.AddCommand(a.listTasksCommand(), a.enqueueCommand(),
		a.deadCommand("retry", "retried", "Have a dead task run again, with its payload and all its retries",
			(*tasks.Queue).Retry, (*tasks.Queue).RetryIf, (*tasks.Queue).RetryAll),
		a.deadCommand("discard", "discarded", "Delete a dead task",
			(*tasks.Queue).Discard, (*tasks.Queue).DiscardIf, (*tasks.Queue).DiscardAll),
		ofKind("pause", "Keep every instance from starting tasks of a kind", (*tasks.Queue).Pause),
		a.resumeKindCommand(),
		&cobra.Command{
			Use: "cancel KIND KEY", Short: "Drop what has not started for a key, including retries; a running attempt goes on", Args: cobra.ExactArgs(2),
			RunE: a.withQueue(func(ctx context.Context, q *tasks.Queue, args []string) error { return q.Cancel(ctx, args[0], args[1]) }),
		},
		&cobra.Command{
			Use: "find TEXT [KIND]", Short: "Find tasks in any state by their key, or by a part of it", Args: cobra.RangeArgs(1, 2),
			RunE: a.withQueue(a.findTasks),
		},
		&cobra.Command{
			Use: "get KIND KEY", Short: "Say what became of a key", Args: cobra.ExactArgs(2),
			RunE: a.withQueue(func(ctx context.Context, q *tasks.Queue, args []string) error {
				info, err := q.Get(ctx, args[0], args[1])
				if err != nil {
					return err
				}
				return a.showTasks([]tasks.Info{info})
			}),
		},
	)
	return a.withJSON(cmd)
}

func (a *app) resumeKindCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "resume KIND", Short: "Undo pause", Args: cobra.ExactArgs(1)}
	since := ifUnchanged(cmd, "only if the kind has not been paused again since this `time`")
	cmd.RunE = a.withQueue(func(ctx context.Context, q *tasks.Queue, args []string) error {
		switch t, err := since(); {
		case err != nil:
			return err
		case t != nil:
			return q.Resume(ctx, args[0], tasks.AsOf(*t))
		}
		return q.Resume(ctx, args[0])
	})
	return cmd
}

// deadCommand acts on one dead task, or on all of a kind.
func (a *app) deadCommand(name, done, short string,
	one func(*tasks.Queue, context.Context, string, string) error,
	oneIf func(*tasks.Queue, context.Context, tasks.Info) error,
	every func(*tasks.Queue, context.Context, string, ...tasks.Bound) (int, error),
) *cobra.Command {
	var all bool
	var died string
	cmd := &cobra.Command{Use: name + " KIND {KEY | --all}", Short: short, Args: cobra.RangeArgs(1, 2)}
	cmd.Flags().BoolVar(&all, "all", false, name+" every dead task of the kind")
	cmd.Flags().StringVar(&died, "if-time", "", "only if the task's `time` is still this one, from tasks list --json; with --all, only those up to it")
	cmd.RunE = a.withQueue(func(ctx context.Context, q *tasks.Queue, args []string) error {
		if all == (len(args) == 2) {
			return usage("want either a key or --all")
		}
		var bounds []tasks.Bound
		if cmd.Flags().Changed("if-time") {
			t, err := time.Parse(time.RFC3339Nano, died)
			if err != nil {
				return usage("--if-time %q is not a time with its zone, such as 2027-01-01T00:00:00.123456Z", died)
			}
			if !all {
				return oneIf(q, ctx, tasks.Info{Kind: args[0], Key: args[1], Time: t})
			}
			bounds = append(bounds, tasks.AsOf(t))
		}
		if !all {
			return one(q, ctx, args[0], args[1])
		}
		n, err := every(q, ctx, args[0], bounds...)
		_, printing := fmt.Println(n, done)
		return errors.Join(err, printing)
	})
	return cmd
}

func (a *app) countTasks(ctx context.Context, q *tasks.Queue, limit int) error {
	type row struct {
		Kind      string  `json:"kind"`
		Waiting   int     `json:"waiting"`
		Delayed   int     `json:"delayed"`
		Running   int     `json:"running"`
		Dead      int     `json:"dead"`
		Capped    bool    `json:"capped"`
		Oldest    float64 `json:"oldest_seconds"`
		Paused    bool    `json:"paused"`
		Served    bool    `json:"served"`
		Abandoned int     `json:"abandoned"`
	}
	counts, err := q.Counts(ctx, limit)
	if err != nil {
		return err
	}
	rows := make([]row, len(counts))
	for i, c := range counts {
		rows[i] = row{c.Kind, c.Waiting, c.Delayed, c.Running, c.Dead, c.Capped, c.Oldest.Seconds(), c.Paused, c.Served, c.Abandoned}
	}
	return show(a, rows, "KIND,WAITING,DELAYED,RUNNING,DEAD,OLDEST,NOTE", func(r row) []string {
		var oldest string
		var notes []string
		if r.Paused {
			notes = append(notes, "paused")
		}
		if !r.Served {
			notes = append(notes, "no live instance")
		}
		if r.Abandoned > 0 {
			notes = append(notes, fmt.Sprintf("the instance of %d running is gone", r.Abandoned))
		}
		if r.Waiting > 0 {
			oldest = span(r.Oldest)
		}
		if r.Capped {
			notes = append(notes, "there are more; raise --limit")
		}
		return []string{r.Kind, fmt.Sprint(r.Waiting), fmt.Sprint(r.Delayed), fmt.Sprint(r.Running), fmt.Sprint(r.Dead), oldest, strings.Join(notes, "; ")}
	})
}

func (a *app) listTasksCommand() *cobra.Command {
	var query tasks.Query
	var states []string
	all := []string{string(tasks.Waiting), string(tasks.Delayed), string(tasks.Running), string(tasks.Dead)}
	cmd := &cobra.Command{
		Use:   "list [KIND]",
		Short: "List tasks by state, the earliest first",
		Args:  cobra.MaximumNArgs(1),
		RunE: a.withQueue(func(ctx context.Context, q *tasks.Queue, args []string) error {
			if query.Limit < 1 || len(states) == 0 {
				return usage("that would list nothing: --limit must be at least 1, and --state must name a state")
			}
			if len(args) > 0 {
				query.Kind = args[0]
			}
			return a.listTasks(ctx, q, query, states)
		}),
	}
	cmd.Flags().StringSliceVar(&states, "state", all, "list only these `states`")
	cmd.Flags().IntVarP(&query.Limit, "limit", "n", 100, "show at most `n` tasks in each state")
	cmd.Flags().IntVar(&query.Offset, "offset", 0, "skip the first `n` tasks in each state")
	_ = cmd.RegisterFlagCompletionFunc("state", cobra.FixedCompletions(all, cobra.ShellCompDirectiveNoFileComp))
	return cmd
}

func (a *app) listTasks(ctx context.Context, q *tasks.Queue, query tasks.Query, states []string) error {
	var all []tasks.Info
	for _, state := range states {
		query.State = tasks.State(state)
		list, err := q.List(ctx, query)
		if err != nil {
			return err
		}
		all = append(all, list...)
	}
	return a.showTasks(all)
}

func (a *app) findTasks(ctx context.Context, q *tasks.Queue, args []string) error {
	text, kind := args[0], strings.Join(args[1:], "")
	found, complete, err := q.Search(ctx, kind, text, 100)
	if err != nil {
		return err
	}
	if !complete {
		fmt.Fprintln(os.Stderr, "sqllock: the search stopped early, so there may be more; a whole key is always found")
	}
	return a.showTasks(found)
}

func (a *app) showTasks(list []tasks.Info) error {
	type row struct {
		Kind      string    `json:"kind"`
		Key       string    `json:"key"`
		KeyBytes  string    `json:"key_base64,omitempty"`
		State     string    `json:"state"`
		Time      time.Time `json:"time"`
		Attempts  int       `json:"attempts"`
		Error     string    `json:"error,omitempty"`
		Abandoned bool      `json:"abandoned,omitempty"`
	}
	var rows []row
	for _, t := range list {
		rows = append(rows, row{t.Kind, t.Key, exactBytes(t.Key), string(t.State), t.Time, t.Attempts, redact(t.Error), t.Abandoned})
	}
	return show(a, rows, "KIND,KEY,STATE,TIME,ATTEMPTS,ERROR", func(r row) []string {
		if r.Abandoned {
			r.State += ", but its instance is gone"
		}
		return []string{r.Kind, r.Key, r.State, clock(r.Time), fmt.Sprint(r.Attempts), r.Error}
	})
}
