// Package cli tests the built sqllock command on real servers.
package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/creack/pty"
	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/child"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
)

const patience = 40 * time.Second

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "sqllock-cli")
	if err != nil {
		panic(err)
	}
	binary = filepath.Join(dir, "sqllock")
	code := 1
	if err := child.Build("../..", binary, "./cmd/sqllock"); err != nil {
		fmt.Println(err)
	} else {
		code = m.Run()
	}
	os.RemoveAll(dir)
	os.Exit(code)
}

// A host runs the command with one environment, in one folder.
type host struct {
	t        *testing.T
	dir      string
	env      []string
	strategy string
}

func newHost(t *testing.T, tg target.Target) host {
	dir := t.TempDir()
	return host{t, dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "TZ=UTC", "SQLLOCK_DB=" + tg.URL()}, tg.Strategy}
}

func on(t *testing.T, kind servers.Kind) (host, target.Target) {
	t.Parallel()
	tg := target.New(t, target.Pair{Strategy: "uniquekey", Kind: kind})
	return newHost(t, tg), tg
}

func (h host) with(env ...string) host {
	h.env = append(h.env[:len(h.env):len(h.env)], env...)
	return h
}

type buffer struct {
	mu sync.Mutex
	b  bytes.Buffer
}

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.Write(p)
}

func (b *buffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.b.String()
}

type process struct {
	*child.Process
	t        *testing.T
	cmd      *exec.Cmd
	out, err buffer
}

func (h host) start(args ...string) *process { return h.startWithInput("", args...) }

func (h host) startWithInput(input string, args ...string) *process {
	p := &process{t: h.t, cmd: exec.Command(binary, append([]string{"--strategy", h.strategy}, args...)...)}
	p.cmd.Dir, p.cmd.Env, p.cmd.WaitDelay = h.dir, h.env, time.Second
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = strings.NewReader(input), &p.out, &p.err
	var err error
	p.Process, err = child.Start(p.cmd, syscall.SIGKILL)
	require.NoError(h.t, err)
	h.t.Cleanup(func() { p.Signal(syscall.SIGKILL); <-p.Done() })
	return p
}

func (p *process) status() int {
	p.t.Helper()
	select {
	case <-p.Done():
	case <-time.After(patience):
		require.FailNow(p.t, "still running", "%v\n%s", p.cmd.Args, &p.err)
	}
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) exits(want int) *process {
	p.t.Helper()
	require.Equal(p.t, want, p.status(), "%q\n%s%s", p.cmd.Args, &p.out, &p.err)
	return p
}

func (h host) run(want int, args ...string) *process {
	h.t.Helper()
	return h.start(args...).exits(want)
}

func (p *process) prints(text string) *process {
	p.t.Helper()
	await.Until(p.t, "it printed "+text, func() bool {
		exited := p.Exited()
		printed := strings.Contains(p.out.String()+p.err.String(), text)
		require.False(p.t, exited && !printed, "no %q in: %s%s", text, &p.out, &p.err)
		return printed
	})
	return p
}

// hold runs a command under a lock until the test ends.
func (h host) hold(args ...string) *process {
	h.t.Helper()
	return h.start(append(append([]string{"run"}, args...), "-c", "echo holding; exec sleep 600")...).prints("holding")
}

func (h host) write(name, text string) {
	require.NoError(h.t, os.WriteFile(filepath.Join(h.dir, name), []byte(text), 0o700))
}

func (h host) lines(name string) []string {
	text, _ := os.ReadFile(filepath.Join(h.dir, name))
	return strings.Fields(string(text))
}

// checkDead returns a shell script that exits with 0 if a process is dead and 1 if
// it is alive. A zombie is dead, as nothing may be there to reap it. The script
// exits with 2 if it cannot see even itself, so a blind check never passes.
func checkDead(pid string) string {
	running := `ps -o stat= -p "$1" | grep -q '^ *[^ Z]'`
	if runtime.GOOS == "linux" { // where ps may not be installed
		running = `grep -qs ') [^Z] ' "/proc/$1/stat"`
	}
	return fmt.Sprintf(`running() { %s; }; pid=%s; [ "$pid" -gt 0 ] && running $$ || exit 2; ! running "$pid"`, running, pid)
}

func alive(t *testing.T, pid string) bool {
	t.Helper()
	check := exec.Command("/bin/sh", "-c", checkDead(pid))
	out, err := check.CombinedOutput()
	require.Contains(t, []int{0, 1}, check.ProcessState.ExitCode(), "cannot tell whether process %q is alive: %v\n%s", pid, err, out)
	return err != nil
}

// inTerminal runs a shell script on a new terminal, types input, and returns what the terminal showed.
func (h host) inTerminal(script, input string) string {
	h.t.Helper()
	cmd := exec.CommandContext(h.t.Context(), "/bin/sh", "-c", script)
	cmd.Dir, cmd.Env = h.dir, h.env
	terminal, err := pty.Start(cmd)
	require.NoError(h.t, err)
	defer terminal.Close()
	_, err = terminal.WriteString(input)
	require.NoError(h.t, err)

	var shown buffer
	err = await.Value(h.t, await.Go(func() error {
		_, _ = io.Copy(&shown, terminal) // on Linux it ends with EIO
		return cmd.Wait()
	}))
	require.NoError(h.t, err, shown.String())
	return shown.String()
}

func decode[T any](h host, args ...string) (v T) {
	h.t.Helper()
	require.NoError(h.t, json.Unmarshal([]byte(h.run(0, append(args, "--json")...).out.String()), &v))
	return v
}
