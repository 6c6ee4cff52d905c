package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/sqllock/sqllock/scheduler"
)

const sinceListed = "only if that has not been done since this `time`, the as_of of jobs --json"

// ifUnchanged adds the flag, and returns a function that gives its time, or nil if it is not set.
func ifUnchanged(cmd *cobra.Command, help string) func() (*time.Time, error) {
	const flag = "if-unchanged-since"
	asOf := cmd.Flags().String(flag, "", help)
	return func() (*time.Time, error) {
		if !cmd.Flags().Changed(flag) {
			return nil, nil
		}
		t, err := parseTime("--"+flag, *asOf)
		return &t, err
	}
}

func parseTime(what, text string) (time.Time, error) {
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return t, usage("%s %q is not a time with its zone; write it as `jobs history` does, such as 2027-01-01T00:00:00Z", what, text)
	}
	return t, nil
}

// startCommand is for an action after which a job should start.
func (a *app) startCommand(name, short string,
	do func(*scheduler.Scheduler, context.Context, string) error,
	doIf func(*scheduler.Scheduler, context.Context, scheduler.Job) error,
) *cobra.Command {
	cmd := &cobra.Command{Use: name + " JOB", Short: short, Args: cobra.ExactArgs(1)}
	since := ifUnchanged(cmd, sinceListed)
	cmd.RunE = a.withScheduler(func(ctx context.Context, s *scheduler.Scheduler, args []string) error {
		asOf, err := since()
		switch {
		case err != nil:
		case asOf != nil:
			err = doIf(s, ctx, scheduler.Job{Name: args[0], AsOf: *asOf})
		default:
			err = do(s, ctx, args[0])
		}
		if err == nil {
			warnIfUnserved(ctx, s, args[0])
		}
		return err
	})
	return cmd
}

func (a *app) rerunCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "rerun JOB TICK [LAST]", Short: "Have one host run a past tick again, or each tick up to LAST that did not run", Args: cobra.RangeArgs(2, 3),
		Example: "  sqllock jobs rerun billing 2027-01-01T00:00:00Z\n  sqllock jobs rerun billing 2027-01-01T00:00:00Z 2027-01-05T00:00:00Z",
	}
	since := ifUnchanged(cmd, sinceListed)
	cmd.RunE = a.withScheduler(func(ctx context.Context, s *scheduler.Scheduler, args []string) error {
		asOf, badFlag := since()
		tick, badTick := parseTime("the tick", args[1])
		last, badLast := parseTime("the last tick", args[len(args)-1])
		err := cmp.Or(badFlag, badTick, badLast)
		switch {
		case err != nil:
		case len(args) == 3: // which never repeats a tick, and so needs no condition
			var n int
			n, err = s.RerunMissed(ctx, args[0], tick, last)
			if err == nil {
				_, err = fmt.Println(n, "asked for")
			}
		case asOf != nil:
			err = s.RerunIf(ctx, scheduler.Job{Name: args[0], AsOf: *asOf}, tick)
		default:
			err = s.Rerun(ctx, args[0], tick)
		}
		if err == nil {
			warnIfUnserved(ctx, s, args[0])
		}
		return err
	})
	return cmd
}

// warnIfUnserved cannot fail the command, as its change has been made.
func warnIfUnserved(ctx context.Context, s *scheduler.Scheduler, name string) {
	if jobs, _ := s.Find(ctx, scheduler.JobQuery{Names: []string{name}}); len(jobs) > 0 && !jobs[0].Served {
		fmt.Fprintf(os.Stderr, "sqllock: no live instance has the job %q, so it waits for one\n", name)
	}
}
