//go:build unix

package procgroup

import (
	"io"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

func hasTerminal() bool {
	fd, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err == nil {
		unix.Close(fd)
	}
	return err == nil
}

// A witness is an idle process in our process group. It tells a signal to the whole
// group, such as Ctrl-C, from one to us alone, which Go cannot. Only the second kind
// is passed on, or the command would get the first twice.
type witness struct {
	cmd    *exec.Cmd
	input  io.Closer
	output strings.Builder
}

// startWitness returns nil, which has seen nothing, on a host without a shell.
func startWitness() *witness {
	w := &witness{cmd: exec.Command(Shell, ShellFlag, "trap exit QUIT; read _; echo alive")}
	w.cmd.Env, w.cmd.Stdout = []string{}, &w.output
	starting.Lock()
	defer starting.Unlock()
	var err error
	w.input, err = w.cmd.StdinPipe()
	if err != nil || w.cmd.Start() != nil {
		return nil
	}
	return w
}

// dismiss ends the witness, and reports whether a signal had done so already.
func (w *witness) dismiss() (signalled bool) {
	if w == nil {
		return false
	}
	w.input.Close()
	_ = w.cmd.Process.Signal(unix.SIGCONT) // the job may have been stopped, and we alone continued
	_ = w.cmd.Wait()
	return w.output.Len() == 0
}
