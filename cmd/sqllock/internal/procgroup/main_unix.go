//go:build unix

package procgroup

import (
	"os"
	"os/exec"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
)

// Shell runs command lines, given after ShellFlag.
const (
	Shell     = "/bin/sh"
	ShellFlag = "-c"
)

var (
	forwarded  = []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2, unix.SIGALRM, unix.SIGWINCH}
	interrupts = make(chan os.Signal, 1) // not empty once INT has been caught
)

// A watchdog starts here, before the packages that it does not use are initialised.
// They would take most of its time.
func init() {
	if len(os.Args) == 2 && os.Args[0] == watchdogName {
		os.Exit(watch(os.Args[1]))
	}
}

// Main runs the program and exits with its status.
func Main(program func() int) {
	if os.Getpid() == 1 {
		go reapOrphans()
		os.Exit(program())
	}
	status := program()
	if status == 128+int(unix.SIGINT) && len(interrupts) > 0 && hasTerminal() {
		// After Ctrl-C, bash goes on with its script unless the child died of it.
		signal.Reset(unix.SIGINT)
		_ = unix.Kill(os.Getpid(), unix.SIGINT)
		time.Sleep(time.Second) // another thread may take the signal
	}
	os.Exit(status)
}

// reapOrphans does the duty of a container's process 1. It takes the status of our
// own children too, so nothing in this program may depend on exec.Cmd.Wait for one.
func reapOrphans() {
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, unix.SIGCHLD)
	for {
		reap(func(int, unix.WaitStatus) {})
		<-exits
	}
}

// reap collects the children that have ended, and reports whether any are left.
func reap(ended func(pid int, status unix.WaitStatus)) (more bool) {
	for {
		var status unix.WaitStatus
		switch pid, err := unix.Wait4(-1, &status, unix.WNOHANG, nil); {
		case err == unix.EINTR:
		case err != nil || pid == 0:
			return err == nil
		default:
			ended(pid, status)
		}
	}
}

// Notify relays the signals that a wrapper passes on.
func Notify(c chan<- os.Signal) {
	for _, s := range forwarded {
		if signal.Ignored(s) { // as under nohup, and the command inherits that
			continue
		}
		signal.Notify(c, s)
		if s == unix.SIGINT {
			signal.Notify(interrupts, s)
		}
	}
}

// Ends reports whether a signal asks a process to end.
func Ends(s os.Signal) bool { return s == unix.SIGINT || s == unix.SIGQUIT || s == unix.SIGTERM }

// Line returns the command by which a shell runs a command line.
func Line(shell, line string) *exec.Cmd { return exec.Command(shell, ShellFlag, line) }
