// Package examples runs the example programs as a reader would.
package examples

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/servers"
	"github.com/sqllock/sqllock/integration/internal/target"
)

func build(t *testing.T, example string) string {
	binary := filepath.Join(t.TempDir(), example)
	out, err := exec.Command("go", "build", "-C", "../..", "-o", binary, "./examples/"+example).CombinedOutput()
	require.NoError(t, err, "%s", out)
	return binary
}

func TestCluster(t *testing.T) {
	cluster := build(t, "cluster")
	run := func(t *testing.T, args ...string) {
		t.Parallel()
		out, err := exec.Command(cluster, args...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.Equal(t, 8, strings.Count(string(out), " ran on "), "%s", out)
		require.Contains(t, string(out), "took over after")
	}
	t.Run("default", func(t *testing.T) { run(t) })
	for _, p := range target.Pairs(servers.Kinds()...) {
		t.Run(p.String(), func(t *testing.T) { run(t, "-db", target.Empty(t, p).URL(), "-strategy", p.Strategy) })
	}
	t.Run("refusal", func(t *testing.T) {
		out, err := exec.Command(cluster, "-strategy", "advisory").CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(out), "use uniquekey")
	})
}
