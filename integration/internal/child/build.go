package child

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// Program builds a main package of the root module, such as "./cmd/sqllock", until cleanup.
func Program(t testing.TB, pkg string) string {
	t.Helper()
	binary := filepath.Join(t.TempDir(), filepath.Base(pkg))
	require.NoError(t, Build("../..", binary, pkg))
	return binary
}

// Build compiles a program of the module in dir. All programs are built alike, and
// without cgo, so that they share what the go command has compiled.
func Build(dir, binary string, sources ...string) error {
	cmd := exec.Command("go", append([]string{"build", "-ldflags=-s", "-o", binary}, sources...)...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("go build: %w: %s", err, out)
	}
	return nil
}
