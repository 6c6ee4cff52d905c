package manual

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func (b block) isProgram() bool {
	return b.language == "go" && strings.HasPrefix(b.text, "package main\n")
}

// A whole program must run without a server, and the next text block of its page is its output.
func TestPrograms(t *testing.T) {
	var found []string
	for _, p := range pages(t) {
		for i, b := range p.blocks {
			if !b.isProgram() {
				continue
			}
			found = append(found, p.path)
			output := slices.IndexFunc(p.blocks[i:], func(b block) bool { return b.language == "text" })
			require.Positive(t, output, "%s: no text block gives the program's output", p.at(b.line))

			dir := t.TempDir()
			source, binary := filepath.Join(dir, "main.go"), filepath.Join(dir, "main")
			require.NoError(t, os.WriteFile(source, []byte(b.text), 0o600))
			goTool(t, "build", "-o", binary, source)
			for range 2 { // the second run finds the files of the first
				program := exec.CommandContext(t.Context(), binary)
				program.Dir = dir
				printed, err := program.CombinedOutput()
				require.NoError(t, err, "%s: %s", p.at(b.line), printed)
				require.Equal(t, p.blocks[i+output].text, string(printed), p.at(b.line))
			}
		}
	}
	require.Contains(t, found, root+"/README.md")
}

// goTool runs a go command in the integration module. It builds as this test was
// built, so that it finds the packages in the build cache.
func goTool(t *testing.T, command string, args ...string) string {
	t.Helper()
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			if setting.Key == "-race" || setting.Key == "-gcflags" {
				args = append([]string{setting.Key + "=" + setting.Value}, args...)
			}
		}
	}
	cmd := exec.CommandContext(t.Context(), "go", append([]string{command}, args...)...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	return string(out)
}
