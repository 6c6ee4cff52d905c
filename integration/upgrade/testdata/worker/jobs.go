package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sqllock/sqllock/scheduler"
)

var (
	newScheduler = sync.OnceValues(func() (*scheduler.Scheduler, error) { return scheduler.New(db, locker) })
	stoppers     registry[func() error]
)

func init() {
	onScheduler("add", add) // JOB KIND SPEC...
	onScheduler("start", start)
	onScheduler("jobs", jobs)
	onScheduler("history", history) // JOB
	commands["stop"] = func(context.Context, []string) (string, error) { return "", stoppers.get("scheduler")() }
	for name, control := range map[string]func(*scheduler.Scheduler, context.Context, string) error{
		"pause": (*scheduler.Scheduler).Pause, "resume": (*scheduler.Scheduler).Resume, "run-now": (*scheduler.Scheduler).RunNow,
	} {
		onScheduler(name, func(ctx context.Context, s *scheduler.Scheduler, args []string) (string, error) { // JOB
			return "", control(s, ctx, args[0])
		})
	}
}

func onScheduler(name string, command func(context.Context, *scheduler.Scheduler, []string) (string, error)) {
	commands[name] = func(ctx context.Context, args []string) (string, error) {
		s, err := newScheduler()
		if err != nil {
			return "", err
		}
		return command(ctx, s, args)
	}
}

// add adds a job. Each run that succeeds has the effect "JOB@TICK".
func add(_ context.Context, s *scheduler.Scheduler, args []string) (string, error) {
	name, kind, spec := args[0], args[1], strings.Join(args[2:], " ")
	ran := func(ctx context.Context, to execer, run scheduler.Run) error {
		return effect(ctx, to, fmt.Sprint(name, "@", run.Tick.UnixMicro()))
	}
	switch kind {
	case "plain":
		return "", s.Add(name, spec, func(ctx context.Context, run scheduler.Run) error { return ran(ctx, pool, run) })
	case "tx":
		return "", s.AddTx(name, spec, func(ctx context.Context, tx *sql.Tx, run scheduler.Run) error { return ran(ctx, tx, run) })
	case "slow": // outlasts a tick, and fails if another run overlaps it
		return "", s.Add(name, spec, func(ctx context.Context, run scheduler.Run) error {
			return errors.Join(occupy(name, false, 1500*time.Millisecond), ran(ctx, pool, run))
		})
	case "failing": // leaves a retry pending
		return "", s.Add(name, spec, func(context.Context, scheduler.Run) error { return errors.New("out of paper") },
			scheduler.WithRetries(1, time.Hour))
	}
	return "", fmt.Errorf("no job is of the kind %q", kind)
}

func start(ctx context.Context, s *scheduler.Scheduler, _ []string) (string, error) {
	runUntilStopped(ctx, "scheduler", s.Run)
	return "", nil
}

func runUntilStopped(ctx context.Context, name string, run func(context.Context) error) {
	ctx, cancel := context.WithCancel(ctx)
	stopped := make(chan error)
	go func() { stopped <- run(ctx) }()
	stoppers.put(name, func() error {
		cancel()
		return <-stopped
	})
}

func jobs(ctx context.Context, s *scheduler.Scheduler, _ []string) (string, error) {
	all, err := s.Jobs(ctx)
	var lines strings.Builder
	for _, job := range all {
		fmt.Fprintf(&lines, "%s %q paused=%t next=%d\n%s", job.Name, job.Spec, job.Paused, job.Next.UnixMicro(), describe(job.Open))
	}
	return lines.String(), err
}

func history(ctx context.Context, s *scheduler.Scheduler, args []string) (string, error) {
	records, err := s.History(ctx, scheduler.Query{Job: args[0], Limit: 1000})
	return describe(records), err
}

// describe gives a line for each record, with every field that the release has.
func describe(records []scheduler.Record) string {
	var lines strings.Builder
	for _, r := range records {
		fmt.Fprintf(&lines, "%s@%d %s last=%d demand=%t attempt=%d instance=%s start=%d duration=%s error=%q\n",
			r.Job, r.Tick.UnixMicro(), r.Outcome, r.LastTick.UnixMicro(), r.OnDemand, r.Attempt, r.Instance, r.Start.UnixMicro(), r.Duration, r.Error)
	}
	return lines.String()
}
