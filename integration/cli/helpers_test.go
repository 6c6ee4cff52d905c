// Package cli tests the built sqllock command on real servers.
package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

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
	build := exec.Command("go", "build", "-C", "../..", "-o", binary, "./cmd/sqllock")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	code := 1
	if out, err := build.CombinedOutput(); err != nil {
		fmt.Printf("%v\n%s", err, out)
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

// alive does not count a zombie, which nothing may be there to reap.
func alive(t *testing.T, pid string) bool {
	_, err := strconv.Atoi(pid)
	require.NoError(t, err)
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func decode[T any](h host, args ...string) (v T) {
	h.t.Helper()
	require.NoError(h.t, json.Unmarshal([]byte(h.run(0, append(args, "--json")...).out.String()), &v))
	return v
}
