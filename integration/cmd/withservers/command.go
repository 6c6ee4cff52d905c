package main

import (
	"context"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/sqllock/sqllock/integration/internal/child"
)

// grace is how long an interrupted command has to stop.
const grace = 5 * time.Second

// runCommand returns the command's exit status, as a shell would report it.
// Nothing in its process group is left running.
func runCommand(ctx context.Context, command, env []string) (int, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	p, err := child.Start(cmd, syscall.SIGKILL)
	if err != nil {
		return 0, err
	}
	select {
	case <-p.Done():
	case <-ctx.Done():
		p.SignalGroup(syscall.SIGTERM)
		select {
		case <-p.Done():
		case <-time.After(grace):
		}
	}
	p.SignalGroup(syscall.SIGKILL)
	<-p.Done()

	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}
