package cli

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/target"
)

func TestFlockFlags(t *testing.T) {
	h, _ := on(t, target.SQLite)
	p := h.run(0, "run", "--verbose", "-e", "-o", "--close", "--timeout", "30", "k", "echo", "out").prints("getting the lock took").prints(`executing "echo"`)
	require.Equal(t, "out\n", p.out.String())
	h.hold("k")
	h.run(7, "run", "--verbose", "--timeout=0.1", "-E", "7", "k", "true").prints("failed to get the lock")
	for _, flag := range []string{"--nb", "--nonblocking", "--timeout=0"} {
		require.Empty(t, h.run(1, "run", flag, "k", "true").err.String())
	}
	h.run(64, "run", "-u", "k").prints("sqllock release")
	h.run(64, "run", "-F", "k", "true").prints("renew")
	h.run(64, "run", "-n", "9").prints("file descriptor")
	require.Equal(t, h.run(0, "--version").out.String(), h.run(0, "run", "-V").out.String())
}

func TestEveryFlagOfFlockIsKnown(t *testing.T) {
	needs(t, "flock")
	h, _ := on(t, target.SQLite)
	help, err := exec.Command("flock", "--help").Output()
	require.NoError(t, err)
	flags := regexp.MustCompile(`\s(--?[a-zA-Z][a-z-]*)`).FindAllSubmatch(help, -1)
	require.Greater(t, len(flags), 20)
	for _, flag := range flags {
		p := h.start("run", string(flag[1]))
		p.status()
		require.NotContains(t, p.err.String(), "unknown")
	}
}

func daily(tick time.Time) string { return fmt.Sprintf("%d %d * * *", tick.Minute(), tick.Hour()) }

func TestScheduleFollowsCronTZ(t *testing.T) {
	h, _ := on(t, target.SQLite)
	far, err := time.LoadLocation("Pacific/Chatham")
	require.NoError(t, err)
	system := time.UTC
	if data, err := os.ReadFile("/etc/localtime"); err == nil {
		system, err = time.LoadLocationFromTZData("system", data)
		require.NoError(t, err)
	}
	tick := time.Now().Add(-time.Minute)
	here, there := daily(tick.In(system)), daily(tick.In(far))

	h.with("CRON_TZ=Pacific/Chatham").run(3, "run", "--schedule", there, "a", "-c", "exit 3")
	h.with("TZ=Pacific/Chatham").run(0, "run", "--schedule", here, "b", "-c", "echo $TZ").prints("Chatham")
	h.with("CRON_TZ=", "TZ=Nowhere/Land").run(3, "run", "--schedule", here, "c", "-c", "exit 3")
	h.with("CRON_TZ=Asia/Tokyo").run(3, "run", "--schedule", "CRON_TZ=Pacific/Chatham "+there, "d", "-c", "exit 3")
	h.with("TZ=Pacific/Chatham").run(64, "run", "--schedule", there, "e", "true").prints("CRON_TZ")
	h.with("CRON_TZ=Nowhere/Land").run(64, "run", "--schedule", here, "f", "true").prints("Nowhere/Land")
	h.with("CRON_TZ=UTC 0").run(64, "run", "--schedule", "* * * * *", "g", "true").prints("CRON_TZ")
}

func TestNamedLineIsOneJob(t *testing.T) {
	h, _ := on(t, target.SQLite)
	h = h.with("CRON_TZ=UTC")
	tick := time.Now().UTC().Add(-time.Minute)
	h.run(3, "run", "--schedule", daily(tick), "--name", "backup", "k", "-c", "exit 3")
	h.run(0, "run", "--schedule", fmt.Sprint(tick.Minute(), " * * * *"), "--name", "backup", "edited", "-c", "exit 3")
	jobs := decode[[]job](h, "jobs")
	require.Len(t, jobs, 1)
	require.Equal(t, "backup", jobs[0].Name)

	h.run(3, "run", "--schedule", daily(tick), "--name", "k", "k", "-c", "exit 3")
	h.run(64, "run", "--name", "backup", "k", "true").prints("--schedule")
	h.run(64, "run", "--schedule", daily(tick), "--name", "", "k", "true").prints("--name")
}

func TestRerunOfNoTickIsAUsageError(t *testing.T) {
	h, _ := on(t, target.SQLite)
	tick := time.Now().UTC().Add(-time.Minute).Truncate(time.Minute)
	h.run(0, "run", "--schedule", "CRON_TZ=UTC "+daily(tick), "k", "true")
	name := decode[[]job](h, "jobs")[0].Name
	for _, wrong := range []time.Time{tick.Add(-time.Hour), tick.AddDate(0, 0, 1)} {
		h.run(64, "jobs", "rerun", name, wrong.Format(time.RFC3339))
	}
	h.run(0, "jobs", "rerun", name, tick.Format(time.RFC3339))
}

func TestLastOfSharedAndExclusiveCounts(t *testing.T) {
	h, _ := on(t, target.SQLite)
	h.hold("-s", "k")
	h.run(1, "run", "-n", "-s", "-x", "k", "true")
	h.run(1, "run", "-n", "-s", "k", "-e", "true")
	h.run(0, "run", "-n", "-x", "-s", "k", "true")
}

func TestBadNumberInAFlag(t *testing.T) {
	h, _ := on(t, target.SQLite)
	for want, args := range map[string][]string{
		"from 0 to 255":                     {"run", "-E", "256", "k", "true"},
		"--permits must be a whole number":  {"run", "k", "--permits", "two", "true"},
		"--overlap must be true or false":   {"cron", "--overlap=often", "tab"},
		"--catch-up must be a whole number": {"cron", "--catch-up", "1h", "tab"},
	} {
		require.NotContains(t, h.run(64, args...).prints(want).err.String(), "strconv")
	}
}

func TestVerboseSaysThatATickIsNotRun(t *testing.T) {
	h, _ := on(t, target.SQLite)
	spec := "CRON_TZ=UTC " + daily(time.Now().UTC().Add(-time.Minute))
	require.NotContains(t, h.run(0, "run", "--verbose", "--schedule", spec, "k", "true").err.String(), "not running")
	h.run(0, "run", "--verbose", "--schedule", spec, "k", "true").prints("not running")
	require.Empty(t, h.run(0, "run", "--schedule", spec, "k", "true").err.String())
}

func TestScheduleWithARandomMinute(t *testing.T) {
	h, _ := on(t, target.SQLite)
	// Of two zones half an hour apart, one is well into its hour, and far from its end.
	now := time.Now().UTC()
	if now.Minute() < 20 || now.Minute() >= 50 {
		india, err := time.LoadLocation("Asia/Kolkata")
		require.NoError(t, err)
		now = now.In(india)
	}
	h = h.with("CRON_TZ=" + now.Location().String())
	for key, minute := range map[string]string{"any": "~", "end": fmt.Sprint("5~", now.Minute()), "one": fmt.Sprint(now.Minute(), "~", now.Minute())} {
		h.run(3, "run", "--schedule", minute+" * * * *", key, "-c", "exit 3")
		h.run(0, "run", "--schedule", minute+" * * * *", key, "-c", "exit 3")
	}
	require.Contains(t, h.run(0, "jobs").out.String(), " 5 * * * *")
	h.run(3, "run", "--schedule", fmt.Sprint("CRON_TZ=", now.Location(), " ~ ", now.Hour(), " * * *"), "daily", "-c", "exit 3")
	h.run(64, "run", "--schedule", "0~10 * * * *", "k", "true").prints("five minutes")
	h.run(64, "run", "--schedule", "9~1 * * * *", "k", "true").prints("low to high")
	for _, spec := range []string{"0 ~ * * *", "0~9,30~39 * * * *"} {
		h.run(64, "run", "--schedule", spec, "k", "true").prints("sqllock cron")
	}
}

func TestIgnoredSignals(t *testing.T) {
	h, _ := on(t, target.SQLite)
	for _, script := range []string{
		`trap '' HUP INT; "$0" run k -- sh -c 'kill -HUP $$; kill -INT $$; echo alive'`,
		`"$0" run k -- sh -c "trap '' PIPE TERM; exec sh -c 'kill -PIPE \$\$; kill -TERM \$\$; echo alive'"`,
	} {
		cmd := exec.Command("/bin/sh", "-c", script, binary)
		cmd.Env = h.env
		out, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.Equal(t, "alive\n", string(out))
	}
}

func TestTwoUnnamedLinesWithOneKeyAndSchedule(t *testing.T) {
	h, _ := on(t, target.SQLite)
	h = h.with("CRON_TZ=UTC")
	line := func(command string, flags ...string) []string {
		return slices.Concat([]string{"run", "--schedule", daily(time.Now().UTC().Truncate(time.Minute))}, flags, []string{"k", "-c", command})
	}
	first, second, named := line("echo first >> runs"), line("echo second >> runs"), line("echo named >> runs", "--name", "named")
	second[2] = first[2] // the minute may have changed
	h.run(0, first...)
	h.run(0, first...)
	h.run(64, second...).prints("--name")
	h.run(0, named...)
	require.Equal(t, []string{"first", "named"}, h.lines("runs"))
}
