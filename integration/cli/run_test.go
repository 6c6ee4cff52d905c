package cli

import (
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
)

func TestRunExcludes(t *testing.T) {
	target.Each(t, target.Sample(), func(t *testing.T, tg target.Target) {
		h := newHost(t, tg)
		var all []*process
		for range 4 {
			all = append(all, h.start("run", "k", "--", "sh", "-c", `mkdir inside && echo $SQLLOCK_TOKEN >> tokens && sleep 0.05 && rmdir inside`))
		}
		for _, p := range all {
			p.exits(0)
		}
		var last int64
		for _, text := range h.lines("tokens") {
			token, err := strconv.ParseInt(text, 10, 64)
			require.NoError(t, err)
			require.Greater(t, token, last)
			last = token
		}

		h.hold("-s", "k")
		h.run(0, "run", "-sn", "k", "true")
		h.run(1, "run", "-xn", "k", "true")
		h.run(7, "run", "-w", "0.2", "-E", "7", "k", "--", "true")
		h.hold("--permits", "2", "p")
		h.hold("--permits", "2", "p")
		h.run(1, "run", "p", "--permits=2", "-n", "--", "true")
	})
}

func TestStreamsAndStatuses(t *testing.T) {
	h, _ := on(t, servers.Postgres)
	p := h.startWithInput("in", "run", "a key", "-c", `cat; echo " $SQLLOCK_KEY"; echo err >&2; exit 42`).exits(42)
	require.Equal(t, []string{"in a key\n", "err\n"}, []string{p.out.String(), p.err.String()})
	require.Equal(t, "$HOME -n;\n", h.run(0, "run", "k", "echo", "$HOME", "-n;").out.String())
	h.run(128+9, "run", "k", "-c", "kill -9 $$")
	h.run(127, "run", "k", "--", "no-such-command")
	h.write("plain", "exit 3")
	h.run(3, "run", "k", "--", "./plain")
	require.NoError(t, os.Chmod(filepath.Join(h.dir, "plain"), 0o600))
	h.run(126, "run", "k", "--", "./plain")

	for _, args := range [][]string{
		{"run"}, {"run", "k"}, {"run", "", "true"}, {"run", "--nope", "k", "true"}, {"run", "k", "-c", "true", "true"}, {"nope"},
		{"run", "--ttl", "0.1", "k", "true"}, {"run", "-w", "soon", "k", "true"}, {"run", "-s", "--permits", "2", "k", "true"}, {"--strategy", "x", "run", "k", "true"},
		{"run", "--schedule", "0 0 29 2 *", "k", "true"}, {"run", "--schedule", "often", "k", "true"}, {"migrate"},
	} {
		require.NotEmpty(t, h.run(64, args...).err.String())
	}
	h.with("SQLLOCK_DB=").run(64, "run", "k", "true").prints("SQLLOCK_DB")
	newHost(t, target.Empty(t, target.Pair{Strategy: "uniquekey", Kind: target.SQLite})).run(69, "run", "k", "true").prints("migrate up")
	h.run(0, "completion", "bash").prints("__start_sqllock")
}

func TestDatabaseAddresses(t *testing.T) {
	h, pg := on(t, servers.Postgres)
	my := target.New(t, target.Pair{Kind: servers.MariaDB})
	u, err := url.Parse(pg.URL())
	require.NoError(t, err)
	password, _ := u.User.Password()
	for _, db := range []string{
		strings.Replace(pg.URL(), "postgres:", "postgresql:", 1) + "&pool_max_conns=4\n",
		fmt.Sprintf("connect_timeout=30 host=%s port=%s user=%s password=%s dbname=%s", u.Hostname(), u.Port(), u.User.Username(), password, pg.Server.Name),
		strings.Replace(my.URL(), "mysql:", "mariadb:", 1), my.Server.DSN(), "mysql://" + my.Server.DSN(),
	} {
		h.run(0, "--db", db, "run", "k", "true")
	}

	h.run(0, "--db", target.New(t, target.Pair{Kind: target.SQLite}).URL()+"?_pragma=busy_timeout(5000)", "run", "k", "true")

	closed := "127.0.0.1:" + servers.FreePort(t)
	for db, status := range map[string]int{
		"postgres://u:hunter2@" + closed + "/d": 69, "mysql://u:hunter2@" + closed + "/d": 69, "u:hunter2@tcp(" + closed + ")/d": 69,
		"postgres://u:hunter2@" + pg.Server.Addr + "/d": 69, "host=127.0.0.1 port=none password=hunter2": 64,
		"postgres://u:1/hunter2@" + closed + "/d": 64, "mysql://u:hunter2%@" + closed + "/d": 64, "oracle://u:hunter2@" + closed + "/d": 64,
	} {
		host := h.with("SQLLOCK_DB=" + db)
		for _, p := range []*process{host.run(status, "run", "k", "true"), host.run(status, "doctor"), host.run(64, db), host.run(0, "--help")} {
			require.NotContains(t, p.out.String()+p.err.String(), "hunter2")
		}
	}
}

func TestSignalsArePassedOn(t *testing.T) {
	h, _ := on(t, servers.MySQL)
	p := h.start("run", "k", "-c", `trap 'echo usr1' USR1; trap 'exit 5' TERM; echo ready; while :; do sleep 0.05; done`).prints("ready")
	waiter := h.start("run", "k", "true")
	await.Until(t, "it waits", func() bool { return decode[[]heldLock](h, "ls")[0].Waiters == 1 })
	waiter.Signal(syscall.SIGINT)
	waiter.exits(128 + 2)

	p.Signal(syscall.SIGUSR1)
	p.prints("usr1").Signal(syscall.SIGTERM)
	p.exits(5)
	h.run(0, "run", "-n", "k", "true")
}

// stubborn has a grandchild that notes TERM and carries on.
const stubborn = `sh -c 'trap "echo term > heard" TERM; echo $$ > pid; echo ready; while :; do sleep 0.02; done'; true`

func TestGroupDiesBeforeTheLockPasses(t *testing.T) {
	target.Each(t, target.Pairs(servers.Postgres, servers.MariaDB), func(t *testing.T, tg target.Target) {
		proxied, link := tg.Proxied(t)
		h := newHost(t, proxied)
		p := h.start("run", "--ttl", "4", "k", "-c", stubborn).prints("ready")
		require.True(t, alive(t, h.lines("pid")[0]))
		link.Drop()
		h.run(0, "--db", tg.URL(), "run", "k", "-c", checkDead("$(cat pid)"))
		require.Equal(t, []string{"term"}, h.lines("heard"))
		link.Heal()
		p.exits(75)
	})
}

// Any grace in an hour's TTL would outlast the test's patience.
func TestGroupIsKilledAtOnceWhenTheLockIsGone(t *testing.T) {
	target.Each(t, []target.Pair{{Strategy: "advisory", Kind: servers.Postgres}, {Strategy: "forupdate", Kind: servers.MySQL}}, func(t *testing.T, tg target.Target) {
		h := newHost(t, tg)
		p := h.start("run", "--ttl", "3600", "k", "-c", stubborn).prints("ready")
		await.Until(t, "its session was ended", func() bool { return h.start("release", "--force", "k").status() == 0 })
		p.exits(75)
		await.Until(t, "the grandchild died", func() bool { return !alive(t, h.lines("pid")[0]) })
	})
}

func TestGroupDoesNotOutliveItsWrapper(t *testing.T) {
	h, _ := on(t, target.SQLite)
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		p := h.start("run", "--ttl", "2", signal.String(), "-c", stubborn).prints("ready")
		p.Signal(signal)
		await.Until(t, "the grandchild died", func() bool { return !alive(t, h.lines("pid")[0]) })
	}
}

func TestWrapperKilledAsTheCommandStarts(t *testing.T) {
	if runtime.GOOS != "linux" {
		servers.Skip(t, "the command finds its wrapper through /proc")
	}
	h, _ := on(t, target.SQLite)
	for i := range 20 {
		p := h.start("run", fmt.Sprint(i), "-c", "echo $$; read _ _ _ wrapper _ < /proc/$PPID/stat; kill -9 $wrapper; exec sleep 60")
		p.status()
		await.Until(t, "the command died", func() bool { return !alive(t, strings.TrimSpace(p.out.String())) })
	}
}

func TestCommandCanReadATerminal(t *testing.T) {
	h, _ := on(t, target.SQLite)
	shown := h.inTerminal(binary+` run k -c 'read a; echo "got $a"'; read b; echo "then $b"`, "one\ntwo\n")
	require.Contains(t, shown, "got one")
	require.Contains(t, shown, "then two")
}

func TestScheduledLineRunsOnce(t *testing.T) {
	target.Each(t, target.Pairs(servers.Postgres, servers.MySQL, target.SQLite), func(t *testing.T, tg target.Target) {
		tokyo, err := time.LoadLocation("Asia/Tokyo")
		require.NoError(t, err)
		tick := time.Now().In(tokyo).Add(-time.Minute)
		h := newHost(t, tg).with("CRON_TZ=Asia/Tokyo")
		line := []string{"run", "--schedule", fmt.Sprintf("%d %d * * *", tick.Minute(), tick.Hour()), "k", "-c", "echo ran >> runs; exit 3"}
		var statuses []int
		for _, p := range []*process{h.start(line...), h.with("CRON_TZ=Japan").start(line...), h.start(line...)} {
			statuses = append(statuses, p.status())
		}
		require.ElementsMatch(t, []int{0, 0, 3}, statuses)
		h.run(0, line...)
		h.with("CRON_TZ=").run(0, slices.Replace(slices.Clone(line), 2, 3, "CRON_TZ=Asia/Tokyo "+line[2])...)
		require.Equal(t, []string{"ran"}, h.lines("runs"))

		// Another line with the key is another job, however close its tick.
		other := []string{"run", "--schedule", fmt.Sprint(tick.Add(time.Minute).Minute(), " * * * *"), "k", "-c", "echo other >> runs"}
		h.run(0, other...)
		require.Equal(t, []string{"ran", "other"}, h.lines("runs"))

		// The system's zone is not the one that this job has on other hosts.
		everywhere := fmt.Sprint(tick.Minute()%15, "-59/15 * * * *")
		h.with("CRON_TZ=Pacific/Chatham").run(0, "run", "--schedule", everywhere, "k", "true")
		h.with("CRON_TZ=").run(64, "run", "--schedule", everywhere, "k", "true").prints("time zone")
	})
}
