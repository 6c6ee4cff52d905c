package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sqllock/sqllock/cmd/sqllock/internal/procgroup"
	"github.com/sqllock/sqllock/internal/dburl"
	"github.com/sqllock/sqllock/internal/reap"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/sqldb"
)

type runFlags struct {
	nonblock, shared, fair           bool
	unlock, noFork, verbose, version bool
	wait, ttl                        seconds
	conflict                         uint8
	permits                          int
	line, schedule, name             string
}

func (a *app) runCommand() *cobra.Command {
	f := &runFlags{ttl: seconds{30 * time.Second}}
	cmd := &cobra.Command{
		Use:   "run [flags] KEY -- COMMAND [ARG...]",
		Short: "Run a command while holding a lock, as flock does, across hosts",
		Long: `Run a command while holding a lock, as flock(1) does, across hosts.

The command gets SQLLOCK_KEY and SQLLOCK_TOKEN. If the lock is lost, it and its
descendants get TERM, and KILL before anyone else can have the lock.

The exit status is the command's, or 128+n for a signal, or: 1 busy, 64 usage,
69 database unreachable or unusable, 75 lock lost, 126 cannot execute, 127 not found.`,
		Example: `  sqllock run backup -- ./backup.sh
  sqllock run -n report -c 'make report | mail ops'
  0 2 * * * sqllock run --schedule '0 2 * * *' backup -- ./backup.sh`,
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	flags.BoolVarP(&f.nonblock, "nonblock", "n", false, "fail rather than wait")
	flags.VarP(&f.wait, "wait", "w", "fail after waiting this long")
	flags.Uint8VarP(&f.conflict, "conflict-exit-code", "E", exitBusy, "exit `status` when the lock is busy")
	flags.BoolFuncP("shared", "s", "take the lock as a reader", f.setMode(true))
	flags.BoolFuncP("exclusive", "x", "take the lock alone (the default)", f.setMode(false))
	flags.StringVarP(&f.line, "command", "c", "", "run a command `line` with the shell")
	flags.Var(&f.ttl, "ttl", "how long a dead holder keeps the lock")
	flags.IntVar(&f.permits, "permits", 0, "let up to `n` hold the lock at once")
	flags.BoolVar(&f.fair, "fair", false, "wait in order of arrival")
	flags.StringVar(&f.schedule, "schedule", "", "run once, on one host, for the nearest tick of this cron `spec`")
	flags.StringVar(&f.name, "name", "", "with --schedule, the job's `name`, which it keeps when its line is edited")
	flags.BoolVar(&f.verbose, "verbose", false, "say how long getting the lock took, or why the command did not run")
	flags.Lookup("wait").DefValue = "0"
	f.addFlockFlags(cmd)

	cmd.RunE = action(func(ctx context.Context, args []string) error {
		if len(args) > 0 {
			if err := flags.Parse(args[1:]); err != nil { // flags may follow the key, as flock's -c does
				return exit{exitUsage, plainFlagError(err)}
			}
		}
		switch {
		case f.version:
			_, err := fmt.Println(cmd.Root().Name(), "version", version())
			return err
		case f.unlock:
			return usage("--unlock cannot apply: the lock ends with its command; to take a key from its holder, use `sqllock release KEY`")
		case f.noFork:
			return usage("--no-fork cannot apply: sqllock must stay to renew the lock; it passes on signals and the exit status, so leave the flag out")
		case len(args) == 0:
			return usage("want a key and a command: sqllock run KEY -- COMMAND")
		}
		r := &runner{app: a, flags: f, key: args[0], argv: flags.Args()}
		switch {
		case len(r.argv) == 0 && !flags.Changed("command") && r.key != "" && strings.Trim(r.key, "0123456789") == "":
			return usage("a file descriptor cannot hold a lock in a database; give a key and a command: sqllock run KEY -- COMMAND")
		case flags.Changed("command") == (len(r.argv) > 0):
			return usage("want one command: either KEY -- COMMAND, or KEY -c LINE")
		case f.shared && flags.Changed("permits"):
			return usage("--shared cannot be combined with --permits")
		case flags.Changed("permits") && (f.permits < 1 || f.permits > lock.MaxPermits):
			return usage("--permits must be from 1 to %d", lock.MaxPermits)
		case flags.Changed("schedule") && f.schedule == "":
			return usage("--schedule is empty")
		case flags.Changed("name") && (f.name == "" || f.schedule == ""):
			return usage("--name needs a name and --schedule")
		case flags.Changed("command"):
			r.argv = []string{cmp.Or(os.Getenv("SHELL"), procgroup.Shell), procgroup.ShellFlag, f.line}
		}
		for _, choice := range []struct {
			given  bool
			option lock.Option
		}{
			{flags.Changed("wait") || flags.Changed("timeout"), lock.WithWait(f.wait.Duration)}, {f.nonblock, lock.WithWait(0)},
			{f.shared, lock.Shared()}, {f.fair, lock.Fair()}, {f.permits > 0, lock.WithPermits(f.permits)},
		} {
			if choice.given {
				r.options = append(r.options, choice.option)
			}
		}
		return r.run(ctx)
	})
	return cmd
}

// setMode reads -s or -x. As in flock, the last one counts.
func (f *runFlags) setMode(shared bool) func(string) error {
	return func(text string) error {
		on, err := strconv.ParseBool(text)
		if on || shared {
			f.shared = on && shared
		}
		return err
	}
}

// addFlockFlags adds the rest of what flock(1) takes, so that none of it is an unknown flag.
func (f *runFlags) addFlockFlags(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.Var(&f.wait, "timeout", "the same as --wait")
	flags.Lookup("timeout").DefValue = "0"
	flags.BoolP("close", "o", false, "does nothing, as the command never inherits the lock")
	flags.BoolVarP(&f.version, "version", "V", false, "print the version")

	flags.BoolVarP(&f.unlock, "unlock", "u", false, "")
	flags.BoolVarP(&f.noFork, "no-fork", "F", false, "")
	flags.BoolVar(&f.nonblock, "nb", false, "")
	flags.BoolVar(&f.nonblock, "nonblocking", false, "")
	flags.BoolFuncP("e", "e", "", f.setMode(false))
	for _, name := range []string{"unlock", "no-fork", "nb", "nonblocking", "e"} {
		flags.Lookup(name).Hidden = true
	}
}

type runner struct {
	*app
	flags   *runFlags
	key     string
	argv    []string
	options []lock.Option
	signals chan os.Signal
	// started is called just before the command is, and from then on signals are its.
	started func()
}

func (r *runner) run(ctx context.Context) (err error) {
	// A host that lacks the command must not use up a tick.
	if _, err := exec.LookPath(r.argv[0]); err != nil && !errors.Is(err, exec.ErrDot) {
		return cannotStart(err)
	}
	var line lineSchedule
	if r.flags.schedule != "" {
		if line, err = scheduleNearNow(r.flags.schedule); err != nil {
			return err
		}
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r.catchSignals(cancel)
	defer func() {
		if interrupted, ok := errors.AsType[exit](context.Cause(ctx)); ok {
			err = interrupted
		}
	}()
	db, err := r.connect(ctx, sqldb.WithoutReaper())
	if err != nil {
		return err
	}
	locker, err := r.locker(db, lock.WithTTL(r.flags.ttl.Duration))
	if err != nil {
		return err
	}
	defer r.tidy(ctx, db)
	if r.flags.schedule != "" {
		return r.onTick(ctx, db, locker, line)
	}
	return r.locked(ctx, locker)
}

// catchSignals lets a signal end the wait, until the command starts.
func (r *runner) catchSignals(cancel context.CancelCauseFunc) {
	r.signals = make(chan os.Signal, 16)
	procgroup.Notify(r.signals)
	handOver := make(chan struct{})
	r.started = sync.OnceFunc(func() { handOver <- struct{}{} })
	go func() {
		for {
			select {
			case s := <-r.signals:
				if procgroup.Ends(s) || s == syscall.SIGHUP {
					cancel(exit{status: 128 + int(s.(syscall.Signal))})
				}
			case <-handOver:
				return
			}
		}
	}()
}

// tidy reaps if it is due, as this process may be the only kind that uses the tables.
func (r *runner) tidy(ctx context.Context, db dburl.Database) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, _, _ = reap.IfDue(ctx, store.Of(db.Handle), reap.Interval) // the next run will try again
}

func (r *runner) locked(ctx context.Context, locker *lock.Locker) error {
	asked := time.Now()
	err := locker.Do(ctx, r.key, func(ctx context.Context) error {
		r.say("getting the lock took %.6f seconds", time.Since(asked).Seconds())
		env, err := leaseEnv(ctx, r.key)
		if err != nil {
			return err
		}
		r.started()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		r.say("executing %q", r.argv[0])
		status, err := r.execute(ctx, r.argv, env)
		if errors.Is(err, syscall.ENOEXEC) { // a script without #!
			path, _ := exec.LookPath(r.argv[0])
			status, err = r.execute(ctx, append([]string{procgroup.Shell, path}, r.argv[1:]...), env)
		}
		switch {
		case errors.Is(err, procgroup.ErrDeadline):
			return fmt.Errorf("%w: %w", lock.ErrLost, err)
		case err != nil:
			return cannotStart(err)
		case errors.Is(context.Cause(ctx), lock.ErrLost):
			return context.Cause(ctx)
		case status != 0:
			return exit{status: status}
		}
		return nil
	}, r.options...)
	switch {
	case errors.Is(err, lock.ErrLost):
		return exit{exitLost, err}
	case errors.Is(err, lock.ErrBusy):
		r.say("failed to get the lock, which is busy")
		return exit{status: int(r.flags.conflict)}
	}
	return err
}

// say is for --verbose.
func (r *runner) say(format string, args ...any) {
	if r.flags.verbose {
		fmt.Fprintln(redacting{os.Stderr}, "sqllock:", fmt.Sprintf(format, args...))
	}
}

func (r *runner) execute(ctx context.Context, argv, env []string) (int, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	if r.flags.line != "" && slices.Equal(argv, r.argv) {
		cmd = procgroup.Line(argv[0], r.flags.line)
	}
	if errors.Is(cmd.Err, exec.ErrDot) {
		cmd.Err = nil // the user's PATH says so, and a shell would obey it
	}
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.Env = os.Stdin, os.Stdout, os.Stderr, append(os.Environ(), env...)
	ttl := r.flags.ttl.Duration
	return procgroup.Command{Cmd: cmd, Foreground: true, Signals: r.signals, KillAt: killAt(ctx, ttl), Deadlines: deadlines(ctx, ttl)}.Run(ctx)
}

func cannotStart(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exit{exitNotFound, err}
	}
	return exit{exitCannotExecute, err}
}
