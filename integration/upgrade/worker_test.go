package upgrade

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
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

var (
	everyDatabase = target.Databases(servers.Postgres, servers.MySQL, servers.MariaDB, target.SQLite)
	// What two builds must agree on is the same on MariaDB as on MySQL, so it gets one strategy.
	everyStrategy = append(target.Pairs(servers.Postgres, servers.MySQL, target.SQLite), target.Databases(servers.MariaDB)...)
)

// A site is one database, with a released worker that has created its tables.
type site struct {
	target.Target
	t      *testing.T
	folder string
	client target.Client
	old    *worker
}

// eachSite starts from the last release.
func eachSite(t *testing.T, pairs []target.Pair, test func(*testing.T, *site)) {
	t.Parallel()
	sitesOf(t, released, pairs, test)
}

// eachRelease is for stored data. Only the last release may go on running after the upgrade.
func eachRelease(t *testing.T, test func(*testing.T, *site)) {
	t.Parallel()
	for b := range releases {
		sitesOf(t, b, everyDatabase, test)
	}
}

func sitesOf(t *testing.T, b build, pairs []target.Pair, test func(*testing.T, *site)) {
	if errors.Is(buildErr, errNoHistory) {
		servers.Unavailable(t, buildErr.Error())
	}
	require.NoError(t, buildErr)
	for _, pair := range pairs {
		t.Run(string(b)+"/"+pair.String(), func(t *testing.T) {
			t.Parallel()
			s := &site{Target: target.Empty(t, pair), t: t, folder: t.TempDir()}
			s.old = s.start(b)
			require.Equal(t, releases[b].schema, s.old.do("migrate"), "the released schema's version")
			s.client = s.Connect(t)
			s.client.MustExec(t, "CREATE TABLE effects (name varchar(100), build varchar(10))")
			test(t, s)
		})
	}
}

// upgrade starts one of today's workers, and migrates with it.
func (s *site) upgrade() *worker {
	w := s.start(current)
	w.do("migrate")
	return w
}

// bothWays upgrades the site, and runs test with each build in each part.
func (s *site) bothWays(test func(a, b *worker)) {
	today := s.upgrade()
	test(s.old, today)
	test(today, s.old)
}

// effects counts the effects whose names match a LIKE pattern.
func (s *site) effects(pattern string) int {
	return int(s.client.Int(s.t, "SELECT count(*) FROM effects WHERE name LIKE ?", pattern))
}

func (s *site) requireNothingRanTwice() {
	s.t.Helper()
	require.Zero(s.t, s.client.Int(s.t, "SELECT count(*) - count(DISTINCT name) FROM effects"), "repeated effects")
}

// A worker is a running build.
type worker struct {
	build
	t       *testing.T
	process *child.Process
	input   io.Writer

	mu    sync.Mutex
	calls []*call // by id
}

func (s *site) start(b build) *worker {
	driver, dsn := s.Server.Driver(), s.Server.DSN()
	if s.Kind == target.SQLite {
		driver, dsn = "sqlite", strings.TrimPrefix(s.URL(), "sqlite:")
	}
	output, outputEnd, err := os.Pipe()
	require.NoError(s.t, err)
	defer outputEnd.Close()
	var log bytes.Buffer
	cmd := exec.Command(b.path(), string(b), s.Strategy, driver, dsn, s.folder)
	cmd.Stdout, cmd.Stderr = outputEnd, &log

	w := &worker{build: b, t: s.t}
	w.input, err = cmd.StdinPipe()
	require.NoError(s.t, err)
	w.process, err = child.Start(cmd, syscall.SIGKILL)
	require.NoError(s.t, err)
	go w.readAnswers(output)
	s.t.Cleanup(func() {
		if w.kill(); s.t.Failed() {
			s.t.Logf("the %s worker logged:\n%s", b, &log)
		}
	})
	return w
}

func (w *worker) kill() {
	w.process.Signal(syscall.SIGKILL)
	<-w.process.Done()
}

func (w *worker) readAnswers(output io.ReadCloser) {
	defer output.Close()
	for lines := bufio.NewReader(output); ; {
		var id int
		var a answer
		if _, err := fmt.Fscanf(lines, "%d %s %q\n", &id, &a.status, &a.text); err != nil {
			return
		}
		w.mu.Lock()
		w.calls[id].answer <- a
		w.mu.Unlock()
	}
}

type answer struct{ status, text string }

// A call is a command that a worker has been sent.
type call struct {
	worker  *worker
	command string
	answer  chan answer
}

// begin sends a command, and does not wait for it.
func (w *worker) begin(words ...string) *call {
	w.t.Helper()
	c := &call{w, strings.Join(words, " "), make(chan answer, 1)}
	w.mu.Lock()
	defer w.mu.Unlock()
	_, err := fmt.Fprintln(w.input, len(w.calls), c.command)
	require.NoError(w.t, err, c)
	w.calls = append(w.calls, c)
	return c
}

// do runs a command that must succeed, and returns its answer.
func (w *worker) do(words ...string) string {
	w.t.Helper()
	return w.begin(words...).wait()
}

// expect runs a command that must answer want.
func (w *worker) expect(want string, words ...string) {
	w.t.Helper()
	c := w.begin(words...)
	require.Equal(w.t, want, c.wait(), c.String())
}

func (w *worker) number(words ...string) int64 {
	w.t.Helper()
	n, err := strconv.ParseInt(w.do(words...), 10, 64)
	require.NoError(w.t, err)
	return n
}

func (c *call) String() string {
	return fmt.Sprintf("%q in the %s worker", c.command, c.worker.build)
}

// wait gives up before the default TTL, so an expiry cannot hide a hang.
func (c *call) wait() string {
	t := c.worker.t
	t.Helper()
	var a answer
	select {
	case a = <-c.answer:
	case <-c.worker.process.Done():
		a.text = "the worker exited"
	case <-time.After(await.Patience):
		a.text = "it hangs"
	}
	require.True(t, a.status == "ok", "%s: %s", c, a.text)
	return a.text
}

// staysBlocked fails the test if the command ends within d.
func (c *call) staysBlocked(d time.Duration) {
	c.worker.t.Helper()
	select {
	case a := <-c.answer:
		require.FailNow(c.worker.t, "it did not wait", "%s: %v", c, a)
	case <-time.After(d):
	}
}
