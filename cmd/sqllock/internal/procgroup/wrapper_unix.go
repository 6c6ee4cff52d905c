//go:build unix

package procgroup

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// pollInterval is how often a command that is being stopped is looked at.
const pollInterval = 10 * time.Millisecond

// starting is held to start any child, so that only a watchdog inherits its socket.
var starting sync.Mutex

// A wrapper is this process's side of one command.
type wrapper struct {
	Command
	watchdog *exec.Cmd
	orders   *gob.Encoder
	witness  *witness // nil unless the command is in our process group
}

func (c Command) run(ctx context.Context) (int, error) {
	if c.Err != nil {
		return 0, c.Err
	}
	w := &wrapper{Command: c}
	adopting := c.Foreground && !reap(func(int, unix.WaitStatus) {}) && adoptOrphans()
	// A terminal serves one process group, which the rest of a pipeline is in too.
	// In that group, the descendants can be found only from a list of processes.
	l := launch{Path: c.Path, Dir: c.Dir, Args: c.Args, Env: c.Environ(), SameGroup: c.Foreground && hasTerminal() && canList()}
	if c.SysProcAttr != nil {
		l.Credential = c.SysProcAttr.Credential
	}
	line, err := w.startWatchdog(l.SameGroup)
	if err != nil {
		return 0, fmt.Errorf("starting the watchdog: %v", err) //nolint:errorlint // not to be taken for the command's own error
	}
	defer line.Close()
	if l.SameGroup {
		w.witness = startWitness()
		defer func() { w.witness.dismiss() }()
	}
	var reports *gob.Decoder
	w.orders, reports = codec(line)
	l.Deadlines = w.deadlines()
	_ = w.orders.Encode(l) // if the watchdog has died, its reports end
	last, overdue := w.supervise(ctx, receive[report](reports))
	_ = w.watchdog.Wait()

	switch {
	case last.Errno != 0:
		return 0, &fs.PathError{Op: "exec", Path: c.Path, Err: last.Errno}
	case !last.Exited: // the watchdog was killed
		orphans := &tree{command: last.Pid, adopting: adopting}
		if !c.Foreground {
			orphans.session = w.watchdog.Process.Pid
		}
		orphans.kill(func() bool { return adopting && reap(func(int, unix.WaitStatus) {}) })
		return 128 + int(unix.SIGKILL), nil
	case overdue:
		return last.Status, ErrDeadline
	}
	return last.Status, nil
}

func (w *wrapper) startWatchdog(sameGroup bool) (*os.File, error) {
	path, err := executable()
	if err != nil {
		return nil, err
	}
	starting.Lock()
	defer starting.Unlock()
	// The socket is inherited under its own number. ExtraFiles would put it in
	// place of a descriptor that the user has opened for the command.
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(ends[1])
	unix.CloseOnExec(ends[0])
	w.watchdog = &exec.Cmd{
		Path: path, Args: []string{watchdogName, strconv.Itoa(ends[1])}, Env: []string{"GOMAXPROCS=1"},
		Stdin: w.Stdin, Stdout: w.Stdout, Stderr: w.Stderr, WaitDelay: w.WaitDelay,
		SysProcAttr: &syscall.SysProcAttr{Setpgid: w.Foreground && !sameGroup, Setsid: !w.Foreground},
	}
	err = unix.SetNonblock(ends[0], true)
	if err == nil {
		err = w.watchdog.Start()
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(ends[0]))
	}
	return os.NewFile(uintptr(ends[0]), "watchdog"), nil
}

func (w *wrapper) deadlines() deadlines {
	term, kill := w.Deadlines()
	return deadlines{at(term), at(kill)}
}

// supervise returns the watchdog's last report once it has gone, and whether it
// began to stop the command without being asked.
func (w *wrapper) supervise(ctx context.Context, reports <-chan report) (last report, overdue bool) {
	var interrupted, stopping bool
	done, update := ctx.Done(), time.NewTimer(0)
	defer update.Stop()
	for {
		select {
		case s := <-w.Signals:
			interrupted = interrupted || Ends(s)
			w.forward(s.(syscall.Signal))
			continue
		case <-done:
			done, stopping = nil, true
		case r, open := <-reports:
			if !open {
				return last, overdue
			}
			overdue = overdue || r.Stopping && !stopping && !last.Exited
			last = r
			if r.Exited && !stopping {
				stopping = interrupted || r.Signalled || r.Stopping
				if !stopping {
					w.send(order{Leave: true})
				}
			}
		case <-update.C:
		}
		d := w.deadlines()
		if stopping {
			d = deadlines{Term: now(), Kill: at(w.KillAt())}
		}
		w.send(order{Deadlines: &d})
		update.Reset(max(pollInterval, d.Term.until()/8))
	}
}

func (w *wrapper) send(o order) {
	_ = w.watchdog.Process.Signal(unix.SIGCONT) // it may have been stopped as it left our group
	_ = w.orders.Encode(o)
}

func (w *wrapper) forward(s syscall.Signal) {
	o := order{Signal: s}
	switch {
	case w.witness == nil:
	case s == unix.SIGWINCH:
		o.Delivered = true
	default:
		next := startWitness()
		o.Delivered, w.witness = w.witness.dismiss(), next
	}
	w.send(o)
}
