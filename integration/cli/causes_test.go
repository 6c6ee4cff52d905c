package cli

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/servers"
)

func TestAFailedRunKeepsTheEndOfItsOutput(t *testing.T) {
	h, _ := on(t, servers.Postgres)
	h.write("tab", "API_TOKEN=fromthefile\nCRON_TZ=Asia/Tokyo\n30 8 29 feb * seq 2000; ITS_SECRET='set here'; echo $API_TOKEN$ITS_SECRET $DB_PASSWORD postgres://app:inaurl@db/x; echo No space left on device >&2; exit 1\n")
	failure := func(namespace string, flags ...string) string {
		cron := h.with("DB_PASSWORD=inherited").start(append([]string{"cron", "tab", "--namespace", namespace}, flags...)...)
		var jobs []job
		await.Until(t, "the job is there", func() bool { jobs = decode[[]job](h, "jobs", "--namespace", namespace); return len(jobs) == 1 })
		h.run(0, "jobs", "--namespace", namespace).prints("T08:30:00+09:00")
		h.run(0, "jobs", "run-now", jobs[0].Name, "--namespace", namespace)
		var records []record
		await.Until(t, "it fails", func() bool {
			records = decode[[]record](h, "jobs", "history", jobs[0].Name, "--namespace", namespace)
			return records[0].Outcome == "failed"
		})
		cron.Signal(syscall.SIGTERM)
		cron.exits(0)
		h.run(64, "jobs", "run-now", jobs[0].Name, "--namespace", namespace, "--if-unchanged-since", "2020-01-01T00:00:00Z").prints("since the job was listed")
		h.run(0, "jobs", "run-now", jobs[0].Name, "--namespace", namespace).prints("no live instance")
		return records[0].Error
	}
	require.Regexp(t, `(?s)^exit status 1: No space left on device \(/.*/tab:3\)\n\n….*\n2000\n\*\*\* \*\*\* postgres://app:\*\*\*@db/x\nNo space left on device$`, failure("kept"))
	require.Regexp(t, `^exit status 1 \(/.*/tab:3\)$`, failure("not kept", "--no-record-output"))
}

func TestReleaseOfAVersionSparesALaterHolder(t *testing.T) {
	h, _ := on(t, servers.Postgres)
	version := func() string { return decode[[]struct{ Version string }](h, "ls")[0].Version }
	first := h.hold("--ttl", "3", "k")
	shown := version()
	h.run(64, "release", "k", "--if-version", "").prints("it is empty")
	h.run(0, "release", "k", "--if-version", shown)
	first.exits(75)
	h.hold("k")
	current := version()
	h.run(64, "release", "k", "--if-version", shown).prints("have changed")
	require.Equal(t, current, version())
}
