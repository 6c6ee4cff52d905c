package locks

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestPostgresProgramLinksNoOtherDatabase(t *testing.T) {
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), "go", "list", "-deps",
		".", "./lock", "./sqldb/pgdb", "./strategies/...", "./fence", "./reaper", "./migrations", "./scheduler")
	cmd.Dir, cmd.Stderr = "../..", t.Output()
	packages, err := cmd.Output()
	require.NoError(t, err)
	require.Contains(t, string(packages), "github.com/jackc/pgx/v5\n")
	for _, unwanted := range []string{"mysql", "sqlite", "modernc.org", "prometheus", "testify", "dashboard", "html/template"} {
		require.NotContains(t, string(packages), unwanted)
	}
}
