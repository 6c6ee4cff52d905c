package procgroup

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"os/user"
	"path/filepath"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// Shell runs command lines, given after ShellFlag.
const (
	Shell     = "cmd.exe"
	ShellFlag = "/C"
)

// Line returns the command by which a shell runs a command line. cmd.exe does not undo Go's
// quoting of an argument, so it is given the line as it is, in quotes that /S removes.
func Line(shell, line string) *exec.Cmd {
	cmd := exec.Command(shell, ShellFlag, line)
	if strings.TrimSuffix(strings.ToLower(filepath.Base(shell)), ".exe") == "cmd" {
		cmd.SysProcAttr = &syscall.SysProcAttr{CmdLine: syscall.EscapeArg(shell) + ` /S /C "` + line + `"`}
	}
	return cmd
}

// Main runs the program and exits with its status.
func Main(program func() int) { os.Exit(program()) }

// Notify relays the signals that a wrapper must outlast. The console sends them
// to the command itself.
func Notify(c chan<- os.Signal) { signal.Notify(c, os.Interrupt, syscall.SIGTERM) }

// Ends reports whether a signal asks a process to end.
func Ends(os.Signal) bool { return true }

// A group is a job object, which Windows ends when this process's handle closes.
type group struct{ job windows.Handle }

// Windows has no TERM, so a group is killed at once.
func (c Command) run(ctx context.Context) (int, error) {
	g, err := start(c.Cmd)
	if err != nil {
		return 0, err
	}
	defer g.close()
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		_ = c.Wait() // the status is in ProcessState
	}()
	select {
	case <-ctx.Done():
	case <-exited:
		if len(c.Signals) == 0 {
			return c.ProcessState.ExitCode(), nil
		}
	}
	_ = windows.TerminateJobObject(g.job, 1)
	<-exited
	return c.ProcessState.ExitCode(), nil
}

func start(cmd *exec.Cmd) (*group, error) {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return nil, err
	}
	g := &group{job}
	err = g.limit(windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		g.close()
		return nil, err
	}
	var assigned error
	err = cmd.Process.WithHandle(func(process uintptr) { assigned = windows.AssignProcessToJobObject(job, windows.Handle(process)) })
	if err = errors.Join(err, assigned); err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		g.close()
		return nil, err
	}
	return g, nil
}

func (g *group) limit(flags uint32) error {
	var info windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	info.BasicLimitInformation.LimitFlags = flags
	_, err := windows.SetInformationJobObject(g.job, windows.JobObjectExtendedLimitInformation, uintptr(unsafe.Pointer(&info)), uint32(unsafe.Sizeof(info)))
	return err
}

func (g *group) close() {
	_ = g.limit(0)
	_ = windows.CloseHandle(g.job)
}

// As refuses, as Windows cannot start a command as another user without a password.
func As(*user.User) (*syscall.SysProcAttr, error) {
	return nil, errors.New("a user column cannot be honoured on Windows")
}
