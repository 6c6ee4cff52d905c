package cli

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sqllock/sqllock/cmd/sqllock/internal/crontab"
	"github.com/sqllock/sqllock/idempotency"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/scheduler"
)

// tickWindow is how far from a tick `run --schedule` may be started.
const tickWindow = 5 * time.Minute

// A lineSchedule is the schedule of the crontab line that started this process.
type lineSchedule struct {
	when   string        // as given, but with a random minute fixed at the start of its range
	spec   string        // the same, with its zone
	spread time.Duration // how long after a tick a host's cron may start the line
	ticks  scheduler.Schedule
}

// tick returns the tick that a start at now belongs to, and how far now is outside its spread.
func (l lineSchedule) tick(now time.Time) (tick time.Time, off time.Duration) {
	middle := now.Add(-l.spread / 2)
	tick = l.ticks.Nearest(middle)
	return tick, tick.Sub(middle).Abs() - l.spread/2
}

func scheduleNearNow(given string) (l lineSchedule, err error) {
	if l.when, l.spread, err = crontab.EarliestMinute(given); err != nil {
		return l, usage("--schedule: %w", err)
	}
	l.spec = l.when
	if !namesZone(l.spec) {
		zone, err := crontabZone()
		if err != nil {
			return l, err
		}
		l.spec = "CRON_TZ=" + zone + " " + l.spec
	}
	if l.ticks, err = scheduler.Parse(l.spec); err != nil {
		return l, exit{exitUsage, err}
	}
	if tick, off := l.tick(time.Now()); off > tickWindow {
		return l, usage("the nearest tick of %q is %s, over five minutes from now; --schedule must be the schedule of the crontab line, and is read in CRON_TZ or the system's zone, never in TZ", l.spec, clock(tick))
	}
	return l, nil
}

func namesZone(spec string) bool { return strings.Contains(spec, "TZ=") }

// jobName, without --name, keeps apart lines that share a key. It leaves out what may differ between
// hosts: the zone's name, and the command, which a shell has expanded.
func (r *runner) jobName() string {
	if r.flags.name != "" {
		return r.flags.name
	}
	fields := slices.DeleteFunc(strings.Fields(r.flags.schedule), namesZone)
	sum := sha256.Sum256([]byte(r.key + "\x00" + strings.ToLower(strings.Join(fields, " "))))
	return fmt.Sprintf("%s-%x", strings.ToValidUTF8(r.key[:min(len(r.key), 200)], ""), sum[:6])
}

func (r *runner) onTick(ctx context.Context, db dburl.Database, locker *lock.Locker, line lineSchedule) error {
	s, err := scheduler.New(db.Handle, locker, scheduler.WithLogger(slog.New(slog.DiscardHandler)), scheduler.WithGrace(0))
	if err != nil {
		return err
	}
	name, spec := r.jobName(), line.spec
	if !namesZone(r.flags.schedule) && os.Getenv("CRON_TZ") == "" {
		zone, err := agreeOn(ctx, s, systemZone, func(job string) bool { return job == name })
		if err != nil {
			return err
		}
		spec = "CRON_TZ=" + zone + " " + line.when
	}
	ran := false
	job, err := s.Wrap(name, spec, func(ctx context.Context, _ scheduler.Run) error {
		ran = true
		return r.locked(ctx, locker)
	})
	if err != nil {
		return exit{exitUsage, err}
	}
	tick, _ := line.tick(time.Now())
	if r.flags.name == "" {
		if err := r.refuseSecondLine(ctx, db, name, tick); err != nil {
			return err
		}
	}
	err = job.RunTick(ctx, tick)
	if err == nil && !ran {
		r.say("not running the tick %s of job %q: it has been run or skipped already, or the job is paused; see `sqllock jobs history`", clock(tick), name)
	}
	return err
}

// refuseSecondLine fails if this host has started another command for the job's tick. Only
// one of the two would run. Between hosts the commands may differ, as a shell has expanded them.
func (r *runner) refuseSecondLine(ctx context.Context, db dburl.Database, job string, tick time.Time) error {
	guard, err := idempotency.New(db.Handle, idempotency.WithNamespace(r.namespace), idempotency.WithLogger(r.log),
		idempotency.WithRetention(time.Hour), idempotency.WithWait(10*time.Second))
	if err != nil {
		return err
	}
	defer guard.Close(ctx)
	host, _ := os.Hostname() // without one, all hosts count as one
	start := idempotency.Request{Scope: keys.Reserved + "line", Key: fmt.Sprint(job, " ", tick.Unix(), " ", host), Payload: []byte(strings.Join(r.argv, "\x00"))}
	_, err = guard.DoTx(ctx, start, func(context.Context, *sql.Tx) ([]byte, error) { return nil, nil })
	if errors.Is(err, idempotency.ErrMismatch) {
		return usage("this host has started another command with the key %q and this schedule for the tick %s, and only one of them can run; give each line its own --name", r.key, clock(tick))
	}
	return err
}
