package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/sqllock/sqllock/cmd/sqllock/internal/crontab"
	"github.com/sqllock/sqllock/cmd/sqllock/internal/procgroup"
	"github.com/sqllock/sqllock/scheduler"
)

// maxLogLine is where a long line of a job's output is split.
const maxLogLine = 64 << 10

// A cronJob is a crontab's line, ready to run.
type cronJob struct {
	crontab.Job
	log    *slog.Logger
	output *slog.Logger // waits for a slow reader, which log never does
	login  string       // the name of the user that it runs as, if known
	flags  *cronFlags
	file   string
	shell  string
	home   string
	base   []string             // the environment under the file's variables
	as     *syscall.SysProcAttr // nil to run as this process's user
}

func (a *app) prepareJobs(path string, jobs []crontab.Job, flags *cronFlags) ([]*cronJob, error) {
	var all []*cronJob
	if whole, err := filepath.Abs(path); err == nil {
		path = whole
	}
	inherited, home, login := os.Environ(), os.Getenv("HOME"), ""
	if u, err := user.Current(); err == nil { // a container's user may have no name
		home, login = cmp.Or(home, u.HomeDir), u.Username
		inherited = append([]string{"HOME=" + home, "USER=" + login}, inherited...)
	}
	output := slog.New(slog.NewTextHandler(pacedWriter{a.queue}, nil))
	for _, j := range jobs {
		c := &cronJob{Job: j, log: a.log.With("job", j.Name), flags: flags, file: path, shell: cmp.Or(j.Env["SHELL"], procgroup.Shell), output: output.With("job", j.Name), login: login, home: home, base: inherited}
		if err := c.prepare(); err != nil {
			return nil, fmt.Errorf("line %d: %w", j.Line, err)
		}
		all = append(all, c)
	}
	if slices.ContainsFunc(jobs, func(j crontab.Job) bool { return j.Env["MAILTO"] != "" }) {
		a.log.Warn("MAILTO has no effect: jobs' output goes to this log")
	}
	return all, nil
}

func (c *cronJob) prepare() error {
	if _, err := exec.LookPath(c.shell); err != nil {
		return fmt.Errorf("its SHELL: %w", err)
	}
	if c.User != "" {
		u, err := user.Lookup(c.User)
		if err != nil {
			return err
		}
		if c.as, err = procgroup.As(u); err != nil {
			return err
		}
		if c.as != nil { // another user is not shown this process's secrets
			c.home, c.base = u.HomeDir, []string{"HOME=" + u.HomeDir, "USER=" + u.Username, "PATH=" + os.Getenv("PATH")}
			c.login = u.Username
		}
	}
	c.home = cmp.Or(c.Env["HOME"], c.home)
	if info, err := os.Stat(c.home); err != nil || !info.IsDir() {
		c.home = string(os.PathSeparator)
	}
	return nil
}

func (c *cronJob) run(ctx context.Context, run scheduler.Run) error {
	env, err := leaseEnv(ctx, c.Name)
	if err != nil {
		return err
	}
	cmd := procgroup.Line(c.shell, c.Command)
	cmd.Dir, cmd.Env = c.home, slices.Concat(c.base, env, []string{"SHELL=" + c.shell, "SQLLOCK_TICK=" + clock(run.Tick)})
	for name, value := range c.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	if c.login != "" { // as in cronie, the file cannot change it
		cmd.Env = append(cmd.Env, "LOGNAME="+c.login)
	}
	if c.as != nil {
		cmd.SysProcAttr = new(*c.as)
	}
	if c.Input != "" {
		cmd.Stdin, cmd.WaitDelay = strings.NewReader(c.Input), time.Second
	}
	// A pipe of our own, as something left in the background may go on writing.
	output, input, err := os.Pipe()
	if err != nil {
		return err
	}
	cmd.Stdout, cmd.Stderr = input, input
	var end tail
	logged := make(chan struct{})
	go func() {
		defer close(logged)
		defer output.Close()
		c.logLines(io.TeeReader(output, &end))
	}()

	start := time.Now()
	if !c.Quiet {
		c.log.Info("started", "tick", run.Tick, "attempt", run.Attempt)
	}
	status, err := procgroup.Command{Cmd: cmd, KillAt: killAt(ctx, c.flags.ttl.Duration), Deadlines: deadlines(ctx, c.flags.ttl.Duration)}.Run(ctx)
	input.Close()
	select {
	case <-logged:
	case <-time.After(100 * time.Millisecond):
	}
	if !c.Quiet {
		c.log.Info("finished", "status", status, "took", time.Since(start).Round(time.Millisecond))
	}
	if status != 0 {
		err = exit{status: status}
	}
	err = errors.Join(err, context.Cause(ctx))
	if err == nil {
		return nil
	}
	if c.flags.noRecordOutput {
		return c.failure(err, "")
	}
	return c.failure(err, end.masked(append(assignmentsIn(c.Command), cmd.Env...)))
}

// failure puts the output's last line first, as a list shows only the start of an error.
func (c *cronJob) failure(err error, output string) error {
	where := fmt.Sprintf("%s:%d", c.file, c.Line)
	last := output[strings.LastIndexByte(output, '\n')+1:]
	summary := fmt.Sprintf("%.150s", last)
	switch output {
	case "":
		return fmt.Errorf("%w (%s)", err, where)
	case summary:
		return fmt.Errorf("%w: %s (%s)", err, summary, where)
	}
	return fmt.Errorf("%w: %s (%s)\n\n%s", err, summary, where, output)
}

func (c *cronJob) logLines(output io.Reader) {
	for lines := bufio.NewReaderSize(output, maxLogLine); ; {
		line, _, err := lines.ReadLine()
		if err != nil {
			return
		}
		c.output.Info("output", "text", string(line))
	}
}
