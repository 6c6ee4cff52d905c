// Package child builds programs, and runs operating-system processes that do not outlive their parent.
package child

import (
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/shirou/gopsutil/v4/process"
)

// Process is a started command.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error
}

// Start runs cmd in a process group of its own. On Linux the process is sent
// orphaned if this one dies first.
func Start(cmd *exec.Cmd, orphaned syscall.Signal) (*Process, error) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Setpgid = true
	signalWhenOrphaned(cmd.SysProcAttr, orphaned)

	p := &Process{cmd: cmd, done: make(chan struct{})}
	started := make(chan error)
	go func() {
		// Linux sends the signal when the starting thread ends, so keep that thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			p.err = cmd.Wait()
			close(p.done)
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	return p, nil
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Done is closed when the process has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exited reports whether the process has exited.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait waits for the process to exit and returns what [exec.Cmd.Wait] did.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// Signal sends sig, unless the process has exited.
func (p *Process) Signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) }

// SignalGroup sends sig to whatever is left of the process's group.
func (p *Process) SignalGroup(sig syscall.Signal) { _ = syscall.Kill(-p.PID(), sig) }

// Freeze sends SIGSTOP and returns once it has taken effect.
func (p *Process) Freeze() {
	p.Signal(syscall.SIGSTOP)
	awaitStatus(p.info(), process.Stop)
}

// KillTree sends SIGKILL to the process and its children, which may be in
// other groups, and returns when all are dead.
func (p *Process) KillTree() {
	// Frozen, it can neither start another child nor react to losing one.
	p.Freeze()
	if p.Exited() {
		return
	}
	children, _ := p.info().Children()
	for _, c := range children {
		_ = c.Kill()
	}
	for _, c := range children {
		awaitStatus(c, process.Zombie)
	}
	p.Signal(syscall.SIGKILL)
	<-p.done
}

func (p *Process) info() *process.Process { return &process.Process{Pid: int32(p.PID())} }

// awaitStatus returns when p has the wanted status or is gone.
func awaitStatus(p *process.Process, want string) {
	for {
		status, err := p.Status()
		if err != nil || slices.Contains(status, want) {
			return
		}
		time.Sleep(time.Millisecond)
	}
}
