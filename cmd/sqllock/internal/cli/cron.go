package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"

	"github.com/sqllock/sqllock"
	"github.com/sqllock/sqllock/cmd/sqllock/internal/crontab"
	"github.com/sqllock/sqllock/metrics"
	"github.com/sqllock/sqllock/scheduler"
)

type cronFlags struct {
	check, system, overlap bool
	noRecordOutput         bool
	metrics                string
	catchUp, retries       int
	ttl, grace, within     seconds
	timeout, retryDelay    seconds
}

func (f *cronFlags) jobOptions() []scheduler.JobOption {
	options := []scheduler.JobOption{scheduler.WithCatchUp(f.catchUp, f.within.Duration), scheduler.WithRetries(f.retries, f.retryDelay.Duration)}
	if f.overlap {
		options = append(options, scheduler.AllowOverlap())
	}
	if f.timeout.Duration > 0 {
		options = append(options, scheduler.WithTimeout(f.timeout.Duration))
	}
	return options
}

func (a *app) cronCommand() *cobra.Command {
	f := &cronFlags{ttl: seconds{30 * time.Second}, grace: seconds{30 * time.Second}, retryDelay: seconds{10 * time.Second}}
	cmd := &cobra.Command{
		Use:   "cron [flags] FILE",
		Short: "Run a crontab once across all the hosts that run it",
		Example: `  sqllock cron --check /etc/app/crontab
  sqllock cron --system --metrics 127.0.0.1:9464 /etc/app/cron.d/app`,
		Args: cobra.ExactArgs(1),
		RunE: action(func(ctx context.Context, args []string) error {
			if f.retries < 0 {
				return usage("--retries cannot be negative")
			}
			hangups := make(chan os.Signal, 1)
			if !f.check { // before the file is read, so that an edit meanwhile is loaded too
				signal.Notify(hangups, syscall.SIGHUP)
			}
			jobs, err := readCrontab(args[0], f.system)
			if err != nil {
				return usage("%s: %w", args[0], err)
			}
			if f.check {
				return a.checkCrontab(jobs)
			}
			return a.runCrontab(ctx, args[0], jobs, f, hangups)
		}),
	}
	flags := cmd.Flags()
	flags.BoolVar(&f.check, "check", false, "print each job's next runs and exit; needs no database")
	flags.BoolVar(&f.system, "system", false, "the file has a user column, as in /etc/cron.d")
	flags.StringVar(&f.metrics, "metrics", "", "serve Prometheus metrics at `ADDR`/metrics")
	flags.BoolVar(&f.overlap, "overlap", false, "start a tick even while an earlier one is running")
	flags.BoolVar(&f.noRecordOutput, "no-record-output", false, "keep the end of a failed run's output out of its record in the database")
	flags.IntVar(&f.catchUp, "catch-up", 1, "after downtime, run up to `n` overdue ticks of each job")
	flags.Var(&f.within, "catch-up-within", "how overdue those ticks may be (default a quarter of the job's interval, and at least an hour)")
	flags.Var(&f.timeout, "timeout", "stop a job that has run for this long (default no limit)")
	flags.IntVar(&f.retries, "retries", 0, "try a tick up to `n` more times after a failure, a timeout or a crash")
	flags.Var(&f.retryDelay, "retry-delay", "the wait before the first retry; it doubles for each later one, up to an hour")
	flags.Var(&f.ttl, "ttl", "how long a dead host keeps a job's lock")
	flags.Var(&f.grace, "grace", "how long running jobs may go on after INT or TERM")
	return a.withJSON(cmd)
}

func readCrontab(path string, system bool) ([]crontab.Job, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	jobs, err := crontab.Parse(file, system)
	if err == nil && len(jobs) == 0 {
		err = errors.New("it has no jobs")
	}
	return jobs, err
}

func inHostZone(j crontab.Job) bool { return j.Zone == "" }

func (a *app) checkCrontab(jobs []crontab.Job) (err error) {
	var zone string
	if slices.ContainsFunc(jobs, inHostZone) {
		if zone, err = hostZone(); err != nil {
			return err
		}
	}
	type row struct {
		Line    int         `json:"line"`
		Name    string      `json:"name"`
		Spec    string      `json:"spec"`
		Next    []time.Time `json:"next"`
		User    string      `json:"user,omitempty"`
		Command string      `json:"command"`
	}
	var rows []row
	for _, j := range jobs {
		s, err := scheduler.Parse(j.Spec(zone))
		if err != nil {
			return usage("line %d: %w", j.Line, err)
		}
		first := s.Next(time.Now())
		rows = append(rows, row{j.Line, j.Name, s.String(), []time.Time{first, s.Next(first), s.Next(s.Next(first))}, j.User, redact(j.Command)})
	}
	return show(a, rows, "LINE,JOB,SCHEDULE,NEXT,THEN,COMMAND", func(r row) []string {
		return []string{fmt.Sprint(r.Line), r.Name, r.Spec, clock(r.Next[0]), clock(r.Next[1]), r.Command}
	})
}

func (a *app) runCrontab(ctx context.Context, path string, jobs []crontab.Job, f *cronFlags, hangups <-chan os.Signal) error {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	context.AfterFunc(ctx, stop) // a second signal kills at once
	// A log whose reader has gone must not end the jobs. Ignoring the signal would pass on to them.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	a.queue = newLogQueue(redacting{os.Stderr})
	a.log = slog.New(slog.NewTextHandler(a.queue, nil))

	commands, err := a.prepareJobs(path, jobs, f)
	if err != nil {
		return exit{exitUsage, err}
	}
	db, err := a.connect(ctx)
	if err != nil {
		return err
	}
	client, err := a.client(ctx, db, sqllock.WithTTL(f.ttl.Duration), sqllock.WithGrace(f.grace.Duration), metrics.Prometheus(prometheus.DefaultRegisterer))
	if err != nil {
		return err
	}

	table := &cronTable{app: a, path: path, flags: f, scheduler: client.Cron}
	if err := table.install(ctx, commands); err != nil {
		return err
	}
	if err := a.serveMetrics(f.metrics); err != nil {
		return usage("--metrics: %w", err)
	}

	running, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	go func() { fail(table.watch(running, hangups)) }()
	err = client.Cron.Run(running) // it handles no tasks
	if disagreement, ok := errors.AsType[exit](context.Cause(running)); ok {
		return disagreement
	}
	return err
}

func (a *app) serveMetrics(addr string) error {
	if addr == "" {
		return nil
	}
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.Handler())
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // until closed
	a.closers = append(a.closers, func() { server.Close() })
	a.log.Info("serving metrics", "address", listener.Addr().String())
	return nil
}
