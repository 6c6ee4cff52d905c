package servers

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sqllock/sqllock/integration/internal/child"
)

// ScratchEnv names a folder for servers' files. Whoever sets it removes it,
// which covers a test binary that dies before its cleanups.
const ScratchEnv = "SQLLOCK_TEST_SCRATCH"

// nobody runs the servers in place of root, whom Postgres and PgBouncer refuse.
const nobody = 65534

// Scratch creates a temporary folder that servers can reach.
func Scratch() (string, error) {
	parent := os.Getenv(ScratchEnv)
	if parent == "" && os.Geteuid() == 0 {
		parent = "/tmp" // root's TMPDIR may be closed to others
	}
	dir, err := os.MkdirTemp(parent, "sqllock-")
	if err != nil {
		return "", err
	}
	return dir, os.Chmod(dir, 0o711)
}

// workspace is the folder that holds one server's files.
type workspace string

func (w workspace) path(name string) string { return filepath.Join(string(w), name) }

func (w workspace) data() string { return w.path("data") }

func (w workspace) write(name, content string) error {
	return os.WriteFile(w.path(name), []byte(content), 0o600)
}

// command prepares a program to run in the workspace, as the owner of its files.
func (w workspace) command(kind Kind, name string, args ...string) (*exec.Cmd, error) {
	path, err := kind.program(name)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, args...)
	cmd.Dir = string(w)
	// The user's PGPORT, MYSQL_HOME and the like must not reach it.
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + cmd.Dir, "TMPDIR=" + cmd.Dir, "LC_ALL=C"}
	if os.Geteuid() != 0 {
		return cmd, nil
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	return cmd, filepath.WalkDir(cmd.Dir, func(path string, _ fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		return os.Lchown(path, nobody, nobody)
	})
}

// tool runs a program to its end.
func (w workspace) tool(ctx context.Context, kind Kind, name string, args ...string) error {
	cmd, err := w.command(kind, name, args...)
	if err != nil {
		return err
	}
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	p, err := child.Start(cmd, syscall.SIGKILL)
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { p.SignalGroup(syscall.SIGKILL) })()
	if err := p.Wait(); err != nil {
		return fmt.Errorf("%s: %w\n%s", name, err, &output)
	}
	return nil
}
