package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/sqllock/sqllock/tasks"
)

type enqueueFlags struct {
	payload, file, at                     string
	after, quiet, maxWait, throttle, once seconds
	ordered                               bool
	given                                 func(flag string) bool
}

func (a *app) enqueueCommand() *cobra.Command {
	var f enqueueFlags
	cmd := &cobra.Command{
		Use:   "enqueue KIND [KEY]",
		Short: "Request a run; without a key, it merges with no other",
		Example: `  sqllock tasks enqueue receipt 17 --payload '{"resend":true}'
  sqllock tasks enqueue reindex products --debounce 10s --debounce-max 5m
  sqllock tasks enqueue import --payload-file - < rows.csv`,
		Args: cobra.RangeArgs(1, 2),
		RunE: a.withQueue(f.enqueue),
	}
	flags := cmd.Flags()
	f.given = flags.Changed
	flags.StringVar(&f.payload, "payload", "", "the payload, as `text`")
	flags.StringVar(&f.file, "payload-file", "", "read the payload from `FILE`, or from standard input for -")
	flags.Var(&f.after, "after", "delay the run by this long")
	flags.StringVar(&f.at, "at", "", "delay the run until a `time` such as 2027-01-01T00:00:00Z")
	flags.Var(&f.quiet, "debounce", "run once no request has come for this long")
	flags.Var(&f.maxWait, "debounce-max", "with --debounce: run at the latest this long after the first request")
	flags.Var(&f.throttle, "throttle", "start the key's runs at least this far apart")
	flags.Var(&f.once, "once", "after the run succeeds, drop the key's requests for this long")
	flags.BoolVar(&f.ordered, "ordered", false, "merge with nothing, and run after the key's earlier ordered requests")
	cmd.MarkFlagsMutuallyExclusive("payload", "payload-file")
	cmd.MarkFlagsMutuallyExclusive("after", "at")
	cmd.MarkFlagsRequiredTogether("debounce", "debounce-max")
	return cmd
}

func (f *enqueueFlags) enqueue(ctx context.Context, q *tasks.Queue, args []string) error {
	req := tasks.Request{Kind: args[0], Payload: []byte(f.payload)}
	if len(args) > 1 {
		// An unset shell variable must not turn merging off.
		req.Key = args[1]
		if req.Key == "" {
			return usage("the key is empty; leave it out for a request that merges with no other")
		}
	}
	opts, err := f.timing()
	if err == nil && f.given("payload-file") {
		req.Payload, err = readInput(f.file, tasks.MaxPayload)
	}
	if err != nil {
		return err
	}
	return q.Enqueue(ctx, req, opts...)
}

func (f *enqueueFlags) timing() ([]tasks.EnqueueOption, error) {
	opts := []tasks.EnqueueOption{tasks.After(f.after.Duration)}
	if f.given("at") {
		at, err := time.Parse(time.RFC3339, f.at)
		if err != nil {
			return nil, usage("--at %q is not a time with its zone, such as 2027-01-01T00:00:00Z", f.at)
		}
		opts = append(opts, tasks.At(at))
	}
	if f.given("debounce") {
		opts = append(opts, tasks.Debounce(f.quiet.Duration, f.maxWait.Duration))
	}
	if f.given("throttle") {
		opts = append(opts, tasks.Throttle(f.throttle.Duration))
	}
	if f.given("once") {
		opts = append(opts, tasks.Once(f.once.Duration))
	}
	if f.ordered {
		opts = append(opts, tasks.Ordered())
	}
	return opts, nil
}
