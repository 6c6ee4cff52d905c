package status

import (
	"bufio"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/await"
	"github.com/sqllock/sqllock/integration/internal/child"
	"github.com/sqllock/sqllock/integration/internal/target"
)

// serve starts a program, and returns the address that it prints. It must stop cleanly at the end.
func serve(t *testing.T, cmd *exec.Cmd) (address string, log *lockedBuffer) {
	out, in, err := os.Pipe()
	require.NoError(t, err)
	log = &lockedBuffer{}
	cmd.Stdout, cmd.Stderr = in, log
	p, err := child.Start(cmd, syscall.SIGKILL)
	require.NoError(t, err)
	in.Close()
	t.Cleanup(func() {
		defer out.Close()
		require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
		await.Value(t, p.Done())
		require.Zero(t, cmd.ProcessState.ExitCode(), log.String())
	})
	for lines := bufio.NewScanner(out); lines.Scan(); {
		if i := strings.Index(lines.Text(), "http://"); i >= 0 {
			return lines.Text()[i:], log
		}
	}
	t.Fatal("no address was printed: ", log)
	return "", nil
}

func TestCommand(t *testing.T) {
	t.Parallel()
	binary, tg := child.Program(t, "./cmd/sqllock"), target.New(t, sqlite)
	a := newApp(t, tg, "").stock(t)
	ui := func(password string, args ...string) *exec.Cmd {
		cmd := exec.Command(binary, append([]string{"ui", "--listen", "127.0.0.1:0"}, args...)...)
		cmd.Env = append(os.Environ(), "SQLLOCK_DB="+tg.URL(), "SQLLOCK_UI_PASSWORD="+password)
		return cmd
	}

	t.Run("read-only, and only to its own names", func(t *testing.T) {
		address, _ := serve(t, ui("", "--host", "status.example:443"))
		require.Equal(t, http.StatusForbidden, send(t, http.MethodPost, address+"pause?name=report", "").code)
		for host, code := range map[string]int{"": 200, "localhost:9": 200, "STATUS.example": 200, "other.example": 421, "localhost.other.example": 421, "127.0.0.2": 421} {
			require.Equal(t, code, send(t, http.MethodGet, address, "", "Host", host).code, host)
		}
		require.Contains(t, send(t, http.MethodGet, address+"job?name=report", "").body, "postgres://app:***@")
	})
	t.Run("with a password, and changes", func(t *testing.T) {
		address, log := serve(t, ui("x", "--write"))
		for _, given := range []string{"", "Basic b3BzOg==", "Basic b3BzOnh4"} { // none, empty and wrong
			r := send(t, http.MethodPost, address+"pause?name=report", "", "Authorization", given)
			require.Equal(t, http.StatusUnauthorized, r.code)
			require.Contains(t, r.header.Get("WWW-Authenticate"), "Basic")
		}
		require.False(t, a.job(t, "report").Paused)
		require.Equal(t, http.StatusSeeOther, send(t, http.MethodPost, address+"pause?name=report", "seen=x", "Authorization", "Basic b3BzOng=").code)
		require.True(t, a.job(t, "report").Paused)
		await.Until(t, "the change is logged", func() bool { return strings.Contains(log.String(), "user=ops") })
	})
	t.Run("namespace", func(t *testing.T) {
		address, _ := serve(t, ui("", "--namespace", "a b"))
		require.True(t, strings.HasSuffix(address, "/?ns=a+b"), address)
		root := strings.TrimSuffix(address, "?ns=a+b")
		page := send(t, http.MethodGet, root, "").body
		require.Contains(t, text(page), "Nothing is stored in the namespace a b")
		require.Contains(t, page, `href="./?ns="`)
		// The default namespace can still be chosen, and its links and forms stay in it.
		page = send(t, http.MethodGet, root+"jobs?ns=", "").body
		require.Contains(t, page, `href="./job?name=report&amp;ns="`)
		require.Contains(t, page, `name="ns" value=""`)
		require.Equal(t, http.StatusNotFound, send(t, http.MethodGet, root+"locks/", "").code)
	})
	t.Run("elsewhere needs a password", func(t *testing.T) {
		for _, listen := range []string{":0", "0.0.0.0:0", "[::]:0"} {
			cmd := ui("", "--listen", listen)
			cmd.Env = append(cmd.Env, "SQLLOCK_DB=") // so that it cannot go on to listen, whatever the check does
			out, err := cmd.CombinedOutput()
			require.EqualError(t, err, "exit status 64")
			require.Contains(t, string(out), "set a password in SQLLOCK_UI_PASSWORD")
		}
	})
}

func TestExampleFillsEveryScreen(t *testing.T) {
	t.Parallel()
	address, _ := serve(t, exec.Command(child.Program(t, "./examples/cluster"), "-ui"))
	for page, want := range map[string]string{"": "2 Dead tasks", "locks": "export:ledger", "jobs": "Succeeded,", "tasks": "410 Gone", "requests": "order 1042"} {
		await.Until(t, "/"+page+" shows "+want, func() bool {
			body := send(t, http.MethodGet, strings.Replace(address, "?", page+"?", 1), "").body
			return strings.Contains(body+text(body), want)
		})
	}
}
