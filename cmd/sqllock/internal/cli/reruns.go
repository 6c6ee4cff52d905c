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

// ifUnchanged adds the flag, and returns a function that gives the job as it was seen, if it is set.
func ifUnchanged(cmd *cobra.Command) func(name string) (*scheduler.Job, error) {
	const flag = "if-unchanged-since"
	asOf := cmd.Flags().String(flag, "", "only if no such run has been asked for since this `time`, the as_of of jobs --json")
	return func(name string) (*scheduler.Job, error) {
		if !cmd.Flags().Changed(flag) {
			return nil, nil
		}
		t, err := parseTime("--"+flag, *asOf)
		return &scheduler.Job{Name: name, AsOf: t}, err
	}
}

func parseTime(what, text string) (time.Time, error) {
	t, err := time.Parse(time.RFC3339, text)
	if err != nil {
		return t, usage("%s %q is not a time with its zone; write it as `jobs history` does, such as 2027-01-01T00:00:00Z", what, text)
	}
	return t, nil
}

func (a *app) runNowCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "run-now JOB", Short: "Have one host run a job once, outside its schedule", Args: cobra.ExactArgs(1)}
	asSeen := ifUnchanged(cmd)
	cmd.RunE = a.withScheduler(func(ctx context.Context, s *scheduler.Scheduler, args []string) error {
		seen, err := asSeen(args[0])
		switch {
		case err != nil:
			return err
		case seen != nil:
			err = s.RunNowIf(ctx, *seen)
		default:
			err = s.RunNow(ctx, args[0])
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
	asSeen := ifUnchanged(cmd)
	cmd.RunE = a.withScheduler(func(ctx context.Context, s *scheduler.Scheduler, args []string) error {
		seen, badFlag := asSeen(args[0])
		tick, badTick := parseTime("the tick", args[1])
		last, badLast := parseTime("the last tick", args[len(args)-1])
		err := cmp.Or(badFlag, badTick, badLast)
		switch {
		case err != nil:
		case len(args) == 3: // which never repeats a tick, and so needs no condition
			var n int
			if n, err = s.RerunMissed(ctx, args[0], tick, last); err == nil {
				_, err = fmt.Println(n, "asked for")
			}
		case seen != nil:
			err = s.RerunIf(ctx, *seen, tick)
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

// warnIfUnserved cannot fail the command, as the run has been asked for.
func warnIfUnserved(ctx context.Context, s *scheduler.Scheduler, name string) {
	if jobs, _ := s.Find(ctx, scheduler.JobQuery{Names: []string{name}}); len(jobs) > 0 && !jobs[0].Served {
		fmt.Fprintf(os.Stderr, "sqllock: no live instance has the job %q, so the run waits for one\n", name)
	}
}
