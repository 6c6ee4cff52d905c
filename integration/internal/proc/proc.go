package proc

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/child"
)

// linesOnFailure is how much of a child's standard output a failed test shows.
const linesOnFailure = 30

// Process is a child playing a role.
type Process struct {
	t      testing.TB
	role   string
	child  *child.Process
	stdin  io.Writer
	stdout *output
	stderr bytes.Buffer // read only after the child has exited
}

// Start runs a registered role in a new process, which is killed at cleanup.
// A data race in the child fails the test.
func Start(t testing.TB, role string, args ...string) *Process {
	t.Helper()
	// Without Dispatch the child would run the tests, and start children of its own.
	require.True(t, dispatched, "TestMain must call proc.Dispatch")
	require.Contains(t, roles, role, "the role is not registered")
	self, err := os.Executable()
	require.NoError(t, err)

	p := &Process{t: t, role: role, stdout: newOutput()}
	cmd := exec.Command(self, args...)
	// By default the race detector delays every exit by a second.
	cmd.Env = append(os.Environ(), roleEnv+"="+role, "GORACE=atexit_sleep_ms=0")
	cmd.Stdout, cmd.Stderr = p.stdout, &p.stderr
	cmd.WaitDelay = time.Second // a grandchild may keep the pipes open
	p.stdin, err = cmd.StdinPipe()
	require.NoError(t, err)
	p.child, err = child.Start(cmd, syscall.SIGKILL)
	require.NoError(t, err)
	t.Cleanup(p.finish)
	return p
}

func (p *Process) finish() {
	p.Kill()
	// A killed child has no exit status to report a race with.
	if strings.Contains(p.stderr.String(), "WARNING: DATA RACE") {
		p.t.Errorf("data race in %s", p)
	}
	if p.t.Failed() {
		lines := p.Lines()
		lines = lines[max(0, len(lines)-linesOnFailure):]
		p.t.Logf("%s\nend of stdout:\n%s\nstderr:\n%s", p, strings.Join(lines, "\n"), &p.stderr)
	}
}

// String returns the role and the process id.
func (p *Process) String() string { return fmt.Sprintf("%s (pid %d)", p.role, p.PID()) }

// PID returns the process id.
func (p *Process) PID() int { return p.child.PID() }

// Await returns the first line of standard output that starts with prefix and
// follows the line it last returned. It fails after timeout, or once the child
// has exited without printing one.
func (p *Process) Await(prefix string, timeout time.Duration) (string, error) {
	deadline := time.After(timeout)
	for {
		exited := p.child.Exited() // first, so that no last line is missed
		line, found, grown := p.stdout.take(prefix)
		if found {
			return line, nil
		}
		if exited {
			return "", fmt.Errorf("%s exited without printing %q", p, prefix)
		}
		select {
		case <-grown:
		case <-p.child.Done():
		case <-deadline:
			return "", fmt.Errorf("%s did not print %q within %s", p, prefix, timeout)
		}
	}
}

// Expect is [Process.Await] that fails the test.
func (p *Process) Expect(prefix string, timeout time.Duration) string {
	p.t.Helper()
	line, err := p.Await(prefix, timeout)
	require.NoError(p.t, err)
	return line
}

// Lines returns every whole line of standard output so far.
func (p *Process) Lines() []string { return p.stdout.all() }

// Send writes a line to the child's standard input.
func (p *Process) Send(line string) {
	p.t.Helper()
	_, err := io.WriteString(p.stdin, line+"\n")
	require.NoError(p.t, err, "writing to %s", p)
}

// Tell is Send to a child that may have died.
func (p *Process) Tell(line string) { _, _ = io.WriteString(p.stdin, line+"\n") }

// Kill sends SIGKILL and returns when the child is dead.
func (p *Process) Kill() {
	p.child.Signal(syscall.SIGKILL)
	<-p.child.Done()
}

// Stop sends SIGSTOP and returns when the child is frozen.
func (p *Process) Stop() { p.child.Freeze() }

// Continue sends SIGCONT.
func (p *Process) Continue() { p.child.Signal(syscall.SIGCONT) }

// Terminate sends SIGTERM.
func (p *Process) Terminate() { p.child.Signal(syscall.SIGTERM) }

// Done is closed when the child has exited and all its output has been read.
func (p *Process) Done() <-chan struct{} { return p.child.Done() }

// Wait waits for the child to exit. Any status but 0 gives an [*exec.ExitError].
func (p *Process) Wait() error { return p.child.Wait() }
