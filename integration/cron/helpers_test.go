// Package cron tests the scheduler on real servers.
package cron

import (
	"context"
	"flag"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/proc"
	"github.com/sqllock/sqllock/integration/internal/target"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
)

const (
	ttl         = 2 * time.Second
	patience    = 40 * time.Second
	everySecond = "* * * * * *"
	// rarely is a spec that does not fire during a test.
	rarely = "0 0 29 2 *"
)

func TestMain(m *testing.M) {
	proc.Register("instance", instanceProcess)
	proc.Dispatch()
	// Each test here keeps several instances busy. More of them at once starve
	// renewals of the processor, and live runs are then rightly recorded as crashed.
	flag.Parse()
	parallel := flag.Lookup("test.parallel").Value.(flag.Getter)
	if err := parallel.Set(strconv.Itoa(min(parallel.Get().(int), 4*runtime.NumCPU()))); err != nil {
		panic(err)
	}
	goleak.VerifyTestMain(m)
}

// An instance is a scheduler with a pool and a locker of its own.
type instance struct {
	*scheduler.Scheduler
	target.Client
	t *testing.T
}

func newInstance(t *testing.T, tg target.Target, opts ...scheduler.Option) *instance {
	return inNamespace(t, tg, "", opts...)
}

func inNamespace(t *testing.T, tg target.Target, namespace string, opts ...scheduler.Option) *instance {
	c := tg.ForQueries().Connect(t)
	s, err := scheduler.New(c.Handle, c.Locker(t, lock.WithTTL(ttl), lock.WithNamespace(namespace)), append(opts, scheduler.WithLogger(target.Logger(t)))...)
	require.NoError(t, err)
	return &instance{s, c, t}
}

// start runs the scheduler until cleanup or stop, which returns what Run did.
func (in *instance) start() (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	var err error
	go func() {
		defer close(done)
		err = in.Run(ctx)
	}()
	stop = func() error { cancel(); <-done; return err }
	in.t.Cleanup(func() { _ = stop() })
	return stop
}

// add adds a job that succeeds, and reports its runs.
func (in *instance) add(name, spec string, opts ...scheduler.JobOption) <-chan scheduler.Run {
	runs := make(chan scheduler.Run, 1000)
	require.NoError(in.t, in.Add(name, spec, func(_ context.Context, run scheduler.Run) error { runs <- run; return nil }, opts...))
	return runs
}

// history returns a job's records, the oldest first.
func (in *instance) history(job string) []scheduler.Record {
	in.t.Helper()
	records, err := in.History(in.t.Context(), scheduler.Query{Job: job, Limit: 10_000})
	require.NoError(in.t, err)
	slices.Reverse(records)
	return records
}

// await waits until the job has n records with the outcome, and returns its history.
func (in *instance) await(job string, n int, outcome scheduler.Outcome) (records []scheduler.Record) {
	in.t.Helper()
	for began := time.Now(); ; await.Rest(began) {
		if records = in.history(job); len(with(records, outcome)) >= n {
			return records
		}
		require.Less(in.t, time.Since(began), patience, "want %d %s in %+v", n, outcome, records)
	}
}

func (in *instance) awaitSpec(job, spec string) {
	in.t.Helper()
	require.EventuallyWithT(in.t, func(c *assert.CollectT) {
		jobs, err := in.Jobs(in.t.Context())
		require.NoError(c, err)
		require.True(c, slices.ContainsFunc(jobs, func(j scheduler.Job) bool { return j.Name == job && j.Spec == "CRON_TZ=UTC "+spec }), jobs)
	}, patience, 50*time.Millisecond)
}

func with(records []scheduler.Record, outcome scheduler.Outcome) []scheduler.Record {
	return slices.DeleteFunc(slices.Clone(records), func(r scheduler.Record) bool { return r.Outcome != outcome })
}

func outcomes(records []scheduler.Record) (all []scheduler.Outcome) {
	for _, r := range records {
		all = append(all, r.Outcome)
	}
	return all
}

// requireAccounted checks that the records leave no gap and cover no tick twice.
func requireAccounted(t *testing.T, records []scheduler.Record, interval time.Duration) {
	t.Helper()
	require.NotEmpty(t, records)
	var last time.Time
	for _, r := range records {
		if r.Attempt > 1 || r.OnDemand {
			continue
		}
		if !last.IsZero() {
			require.Equal(t, last.Add(interval), r.Tick, "%+v", records)
		}
		require.False(t, r.Start.Before(r.LastTick), "early: %+v", r)
		last = r.LastTick
	}
}
