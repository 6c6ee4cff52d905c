//go:build unix

package procgroup

import (
	"encoding/gob"
	"errors"
	"os"
	"os/signal"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// watchdogName lacks the program's name, so that killing by that name spares the watchdog.
const watchdogName = "lock-watchdog"

// A watchdog is the command's parent. It stops the command at the last deadlines
// that it was given, and at once if the wrapper dies.
type watchdog struct {
	tree
	deadlines
	state   report
	reports *gob.Encoder
}

// watch is a watchdog's main function.
func watch(socket string) int {
	runtime.LockOSThread() // to Linux, the command's parent is this thread
	signals, exits := make(chan os.Signal, len(forwarded)), make(chan os.Signal, 1)
	Notify(signals) // caught, as the command would inherit their being ignored
	signal.Notify(exits, unix.SIGCHLD)
	catchStops()
	fd, err := strconv.Atoi(socket)
	if err != nil {
		return 1
	}
	unix.CloseOnExec(fd)
	reports, orders := codec(os.NewFile(uintptr(fd), "wrapper"))
	var l launch
	if orders.Decode(&l) != nil {
		return 1
	}
	setName(watchdogName)
	w := &watchdog{tree: tree{adopting: adoptOrphans()}, deadlines: l.Deadlines, reports: reports}
	w.state = w.start(l, signals)
	w.report()
	if w.state.Pid != 0 {
		w.guard(receive[order](orders), exits)
	}
	return 0
}

func (w *watchdog) start(l launch, signals <-chan os.Signal) report {
	if w.Term.until() <= 0 {
		return report{Exited: true, Status: 128 + int(unix.SIGTERM), Stopping: true}
	}
	for len(signals) > 0 { // meant for the command, which was not there to get them
		if s := <-signals; Ends(s) {
			return report{Exited: true, Status: 128 + int(s.(syscall.Signal))}
		}
	}
	attr := &syscall.SysProcAttr{Setpgid: !l.SameGroup, Credential: l.Credential}
	dieWithParent(attr)
	pid, err := syscall.ForkExec(l.Path, l.Args, &syscall.ProcAttr{Dir: l.Dir, Env: l.Env, Files: []uintptr{0, 1, 2}, Sys: attr})
	if err != nil {
		errno := unix.EINVAL
		errors.As(err, &errno)
		return report{Errno: errno}
	}
	w.command = pid
	if l.SameGroup {
		// Whatever stops or kills the shell's job must miss the watchdog. From another
		// group of this session, it would keep the job from counting as orphaned.
		w.wrapperGroup, _ = unix.Getpgid(0)
		w.sameGroup = true
		_, _ = unix.Setsid()
	}
	return report{Pid: pid}
}

func (w *watchdog) report() { _ = w.reports.Encode(w.state) } // if the wrapper has died, its orders end

// reap reports whether the watchdog has any child left.
func (w *watchdog) reap() bool {
	return reap(func(pid int, status unix.WaitStatus) {
		if pid != w.command || w.state.Exited {
			return
		}
		w.state.Exited, w.state.Signalled, w.state.Status = true, status.Signaled(), status.ExitStatus()
		if status.Signaled() {
			w.state.Status = 128 + int(status.Signal())
		}
		w.report()
	})
}

func (w *watchdog) guard(orders <-chan order, exits <-chan os.Signal) {
	for {
		wait := w.Term.until()
		if w.state.Stopping {
			wait = min(pollInterval, w.Kill.until())
		}
		select {
		case o, open := <-orders:
			switch {
			case !open:
				w.kill(w.reap)
				return
			case o.Leave && !w.state.Stopping:
				return
			case o.Signal != 0:
				w.forward(o.Signal, o.Delivered)
			case o.Deadlines != nil && w.state.Stopping:
				w.Kill = min(w.Kill, o.Deadlines.Kill)
			case o.Deadlines != nil:
				w.deadlines = *o.Deadlines
			}
		case <-exits:
			w.reap()
		case <-time.After(wait):
		}

		if !w.state.Stopping && w.Term.until() <= 0 {
			w.state.Stopping = true
			w.report()
			w.signal(unix.SIGTERM, unix.SIGCONT)
		}
		// A shell dies at once, while what it started may still be cleaning up.
		if w.state.Stopping && (w.Kill.until() <= 0 || !w.alive(w.reap)) {
			w.kill(w.reap)
			for w.reap(); !w.state.Exited; w.reap() {
				<-exits
			}
			return
		}
	}
}
