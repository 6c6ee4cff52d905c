package cli

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/scheduler"
)

const (
	// zoneRecheck catches hosts in different zones that start together. Until then
	// only one of their schedules is in force, so nothing runs twice.
	zoneRecheck = 3 * time.Second
	// reloadRetry spaces out the tries of a reload that the database has failed.
	reloadRetry = 3 * time.Second
)

// A cronTable keeps the scheduler's jobs in line with a crontab. One goroutine uses it at a time.
type cronTable struct {
	*app
	path      string
	flags     *cronFlags
	scheduler *scheduler.Scheduler

	jobs    []*cronJob
	entries map[string]*cronEntry // by name
}

// A cronEntry is a job that the scheduler has. A run keeps the line that it started with.
type cronEntry struct {
	spec string
	line atomic.Pointer[cronJob]
}

func (e *cronEntry) run(ctx context.Context, run scheduler.Run) error {
	return e.line.Load().run(ctx, run)
}

// watch reloads the file on each signal. It returns an error if the hosts' zones differ.
func (t *cronTable) watch(ctx context.Context, hangups <-chan os.Signal) error {
	recheck := time.After(zoneRecheck)
	var retry <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-recheck:
			if _, err := t.zone(ctx, t.jobs); errors.As(err, new(exit)) {
				return err
			}
			continue
		case <-hangups:
		case <-retry:
		}
		retry = nil
		err := t.reload(ctx)
		if bad, ok := errors.AsType[exit](err); ok {
			t.log.Error("not reloaded: the old jobs stay in force", "file", t.path, "error", bad.err)
		} else if err != nil {
			t.log.Warn("not reloaded yet: trying again", "file", t.path, "error", err)
			retry = time.After(reloadRetry)
		} else {
			t.log.Info("reloaded", "file", t.path, "jobs", len(t.jobs))
		}
	}
}

func (t *cronTable) reload(ctx context.Context) error {
	lines, err := readCrontab(t.path, t.flags.system)
	if err != nil {
		return exit{exitUsage, err}
	}
	jobs, err := t.prepareJobs(t.path, lines, t.flags)
	if err != nil {
		return exit{exitUsage, err}
	}
	ctx, cancel := context.WithTimeout(ctx, pause.Silent)
	defer cancel()
	return t.install(ctx, jobs)
}

// install checks every job before it changes any. A job whose schedule is the same
// stays in the scheduler, so a reload does not make this host's schedule the newest.
func (t *cronTable) install(ctx context.Context, jobs []*cronJob) error {
	zone, err := t.zone(ctx, jobs)
	if err != nil {
		return err
	}
	specs := map[string]string{}
	for _, j := range jobs {
		specs[j.Name] = j.Spec(zone)
		if _, err := scheduler.Parse(specs[j.Name]); err != nil {
			return usage("line %d: %w", j.Line, err)
		}
	}
	if t.entries == nil {
		t.entries = map[string]*cronEntry{}
	}
	for name, e := range t.entries {
		if specs[name] != e.spec {
			_ = t.scheduler.Remove(name) // it was added
			delete(t.entries, name)
		}
		if specs[name] == "" {
			t.log.Info("removed", "job", name)
		}
	}
	for _, j := range jobs {
		if e := t.entries[j.Name]; e != nil {
			e.line.Store(j)
			continue
		}
		e := &cronEntry{spec: specs[j.Name]}
		e.line.Store(j)
		if err := t.scheduler.Add(j.Name, e.spec, e.run, t.flags.jobOptions()...); err != nil { // a bad flag, so not on a reload
			return usage("line %d: %w", j.Line, err)
		}
		t.entries[j.Name] = e
		t.log.Info("scheduled", "job", j.Name, "line", j.Line, "spec", e.spec)
	}
	t.jobs = jobs
	return nil
}

// zone returns the zone of the jobs that name none.
func (t *cronTable) zone(ctx context.Context, jobs []*cronJob) (string, error) {
	unzoned := map[string]bool{}
	for _, j := range jobs {
		if inHostZone(j.Job) {
			unzoned[j.Name] = true
		}
	}
	if len(unzoned) == 0 {
		return "", nil
	}
	return agreedZone(ctx, t.scheduler, func(job string) bool { return unzoned[job] })
}
