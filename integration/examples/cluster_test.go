// Package examples runs the example programs as a reader would.
package examples

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/sqllock/sqllock/integration/internal/child"
	"github.com/sqllock/sqllock/integration/internal/target"
)

func TestCluster(t *testing.T) {
	cluster := child.Program(t, "./examples/cluster")
	run := func(t *testing.T, args ...string) {
		t.Parallel()
		out, err := exec.Command(cluster, args...).CombinedOutput()
		require.NoError(t, err, "%s", out)
		require.Equal(t, 8, strings.Count(string(out), " ran on "), "%s", out)
		require.Contains(t, string(out), "took over after")
	}
	t.Run("default", func(t *testing.T) { run(t) })
	for _, p := range target.Sample() {
		t.Run(p.String(), func(t *testing.T) { run(t, "-db", target.Empty(t, p).URL(), "-strategy", p.Strategy) })
	}
	t.Run("refusal", func(t *testing.T) {
		out, err := exec.Command(cluster, "-strategy", "advisory").CombinedOutput()
		require.Error(t, err)
		require.Contains(t, string(out), "use uniquekey")
	})
}
