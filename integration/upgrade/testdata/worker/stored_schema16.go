package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/sqllock/sqllock/scheduler"
)

func init() {
	onScheduler("schedule", func(ctx context.Context, s *scheduler.Scheduler, args []string) (string, error) { // JOB ARG SPEC...
		return "", s.Schedule(ctx, scheduler.Entry{Name: args[0], Kind: "stored", Arg: args[1], Spec: strings.Join(args[2:], " ")})
	})
	onScheduler("handle-stored", handleStored)
	onScheduler("schedules", schedules)
}

// handleStored gives each run of a stored schedule the effect "ARG@TICK".
func handleStored(_ context.Context, s *scheduler.Scheduler, _ []string) (string, error) {
	return "", s.Handle("stored", func(ctx context.Context, run scheduler.Run) error {
		return effect(ctx, pool, fmt.Sprint(run.Arg, "@", run.Tick.UnixMicro()))
	})
}

func schedules(ctx context.Context, s *scheduler.Scheduler, _ []string) (string, error) {
	all, err := s.Jobs(ctx)
	var lines strings.Builder
	for _, job := range all {
		fmt.Fprintf(&lines, "%s %q kind=%s arg=%q paused=%t next=%d\n", job.Name, job.Spec, job.Kind, job.Arg, job.Paused, job.Next.UnixMicro())
	}
	return lines.String(), err
}
