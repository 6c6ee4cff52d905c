package cli

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
)

type job struct {
	Name, Spec string
	Paused     bool
}

type record struct {
	Outcome, Error string
	OnDemand       bool `json:"on_demand"`
}

func TestCrontabRunsOnceAcrossHosts(t *testing.T) {
	target.Each(t, target.Sample(), func(t *testing.T, tg target.Target) {
		h := newHost(t, tg)
		const tick, rare = "@every 1s echo $SQLLOCK_TICK >> ticks\n", "0 0 29 feb * cat && echo $WHO \\%; exit 3%from stdin\n"
		h.write("first", "WHO=me\n"+tick+rare)
		h.write("second", "\ufeff# moved\r\nWHO = \"me\"\r\n"+rare+tick)
		hosts := []*process{h.start("cron", "first"), h.with("TZ=Etc/UTC").start("cron", "second")}
		await.Until(t, "it ticks", func() bool { return len(h.lines("ticks")) >= 3 })

		jobs := decode[[]job](h, "jobs")
		require.Len(t, jobs, 2)
		h.run(0, "jobs", "pause", jobs[0].Name)
		require.True(t, decode[[]job](h, "jobs")[0].Paused)
		h.run(0, "jobs", "run-now", jobs[0].Name)
		await.Until(t, "it ran", func() bool {
			records := decode[[]record](h, "jobs", "history", jobs[0].Name)
			return len(records) == 1 && records[0].Outcome == "failed" && records[0].OnDemand && strings.HasPrefix(records[0].Error, "exit status 3: me % (")
		})
		h.run(0, "jobs", "resume", jobs[0].Name)
		h.run(64, "jobs", "history", "nope")
		h.with("TZ=Asia/Tokyo").run(64, "cron", "first").prints("time zone")

		var logs string
		for _, p := range hosts {
			p.Signal(syscall.SIGTERM)
			logs += p.exits(0).err.String()
		}
		require.Contains(t, logs, "job="+jobs[0].Name+` text="from stdin"`)
		require.Contains(t, logs, `text="me %"`)
		ticks := h.lines("ticks")
		require.Equal(t, slices.Compact(slices.Sorted(slices.Values(ticks))), ticks)
	})
}

func TestHostsInTwoZonesThatStartTogether(t *testing.T) {
	h, _ := on(t, servers.Postgres)
	h.write("tab", "0 2 * * * true\n")
	a, b := h.start("cron", "tab"), h.with("TZ=Asia/Tokyo").start("cron", "tab")
	await.Until(t, "one gave way", func() bool { return a.Exited() || b.Exited() })
	if b.Exited() {
		a = b
	}
	a.exits(64).prints("time zone")
}

func TestCleanStopAndMetrics(t *testing.T) {
	h, _ := on(t, servers.MariaDB)
	h.write("tab", "0 0 29 feb * false\n@every 1s true\n@every 1s echo begun; until [ -e finish ]; do sleep 0.02; done; echo whole > done\n")
	p := h.start("cron", "--metrics", "127.0.0.1:0", "tab").prints("text=begun")
	address := regexp.MustCompile(`address=(\S+)`).FindStringSubmatch(p.err.String())[1]
	await.Until(t, "a run is counted", func() bool {
		resp, err := http.Get("http://" + address + "/metrics")
		require.NoError(t, err)
		defer resp.Body.Close()
		body, _ := io.ReadAll(resp.Body)
		require.Regexp(t, `name="false-\w+",outcome="failed"} 0`, string(body), "so that its first failure is an increase")
		return regexp.MustCompile(`sqllock_job_runs_total{name="true-\w+",outcome="succeeded"} [1-9]`).Match(body)
	})
	p.Signal(syscall.SIGTERM)
	h.write("finish", "")
	p.exits(0)
	require.Equal(t, []string{"whole"}, h.lines("done"))
}

func TestShellZoneAndCatchUp(t *testing.T) {
	h, tg := on(t, servers.Postgres)
	tokyo, err := time.LoadLocation("Asia/Tokyo")
	require.NoError(t, err)
	tick := time.Now().In(tokyo).Add(-2 * time.Hour).Truncate(time.Minute)
	h.write("shell", "#!/bin/sh\necho \"$2:$SQLLOCK_TICK\" >> runs\n")
	h.write("tab", fmt.Sprintf("SHELL=%s/shell\nCRON_TZ=Asia/Tokyo\n%d %d * * * backup\n", h.dir, tick.Minute(), tick.Hour()))
	line := []string{"cron", "--catch-up", "2", "--catch-up-within", "604800", "tab"}
	p := h.start(line...)
	await.Until(t, "the job is known", func() bool { return len(decode[[]job](h, "jobs")) == 1 })
	p.Signal(syscall.SIGTERM)
	p.exits(0)

	tg.Connect(t).MustExec(t, "UPDATE sqllock_jobs SET last_tick = ?", tick.AddDate(0, 0, -4).UnixMicro()) // the downtime
	h.start(line...)
	await.Until(t, "it caught up", func() bool { return len(h.lines("runs")) >= 2 })
	run := func(tick time.Time) string { return "backup:" + tick.UTC().Format(time.RFC3339) }
	require.Equal(t, []string{run(tick.AddDate(0, 0, -1)), run(tick)}, h.lines("runs"))
}

func TestJobThatLosesItsLockIsKilled(t *testing.T) {
	h, _ := on(t, servers.MariaDB)
	h.write("tab", "0 0 29 feb * "+stubborn+"\n")
	p := h.start("cron", "--ttl", "4", "tab")
	await.Until(t, "the job is known", func() bool { return len(decode[[]job](h, "jobs")) == 1 })
	name := decode[[]job](h, "jobs")[0].Name
	h.run(0, "jobs", "run-now", name)
	p.prints("text=ready")
	h.run(0, "release", "sqllock:job:"+name)
	await.Until(t, "the grandchild died", func() bool { return !alive(t, h.lines("pid")[0]) })
	await.Until(t, "it is recorded", func() bool { return decode[[]record](h, "jobs", "history", name)[0].Outcome == "crashed" })
	require.False(t, p.Exited())
}

func TestUserColumn(t *testing.T) {
	h, _ := on(t, target.SQLite)
	h.write("tab", "@every 1s nobody echo \"$(id -un) [$SQLLOCK_DB]\"\n")
	if p := h.start("cron", "--system", "tab"); os.Geteuid() == 0 {
		p.prints(`text="nobody []"`)
	} else {
		p.exits(64).prints("line 1: only root")
	}
	h.write("tab", "\n@daily no-such-user true\n")
	h.run(64, "cron", "--system", "tab").prints("line 2")
}

func TestCheckNeedsNoDatabase(t *testing.T) {
	t.Parallel()
	h := newHost(t, target.Target{Pair: target.Pair{Strategy: "uniquekey", Kind: target.SQLite}}).with("SQLLOCK_DB=", "TZ=Asia/Kolkata")
	h.write("tab", "30 2 * * 7 backup\n")
	next := decode[[]struct{ Next []time.Time }](h, "cron", "--check", "tab")[0].Next[0]
	require.Equal(t, "Sun 02:30 +0530", next.Format("Mon 15:04 -0700"))
	h.with("TZ=Nowhere/Land").run(64, "cron", "--check", "tab")
	h.with("TZ=UTC-8").run(64, "cron", "--check", "tab")
	h.with("TZ=UTC0").run(0, "cron", "--check", "tab")
	h.write("tab", "# fine\n@reboot start\n")
	h.run(64, "cron", "--check", "tab").prints("tab: line 2: @reboot")
	h.run(64, "cron", "--check", "missing")
}
