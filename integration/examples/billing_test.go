package examples

import (
	"bufio"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/child"
)

func TestBillingServesAndStopsAtSIGTERM(t *testing.T) {
	service := exec.CommandContext(t.Context(), child.Program(t, "./examples/billing"), "-db", filepath.Join(t.TempDir(), "billing.db"), "-listen", "127.0.0.1:0")
	out, err := service.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, service.Start())
	line, err := bufio.NewReader(out).ReadString('\n')
	require.NoError(t, err)

	for path, want := range map[string]string{"ready": "", "metrics": `sqllock_task_deaths_total{kind="receipt"} 0`, "sqllock/": "Overview"} {
		response, err := http.Get(strings.Fields(line)[2] + path)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		response.Body.Close()
		require.Equal(t, http.StatusOK, response.StatusCode, "%s", body)
		require.Contains(t, string(body), want)
	}
	require.NoError(t, service.Process.Signal(syscall.SIGTERM))
	require.NoError(t, service.Wait())
}
