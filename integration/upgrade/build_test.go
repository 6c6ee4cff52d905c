// Package upgrade reads what each release has stored, and runs processes of the last one
// beside today's. All are the program in testdata/worker, which lists its commands.
package upgrade

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
)

// A build is one of the worker's binaries.
type build string

const (
	first    build = "first"
	released build = "released"
	current  build = "current"
)

var releases = map[build]struct {
	commit, schema string
	// lacks has the endings of the worker's files that need a later API.
	lacks []string
}{
	first:    {"7cccf46df9eac5ad5db91bfe3a5faa97c1e15e49", "9", []string{"_schema16.go", "_current.go"}},
	released: {"408be79b1a32451c973f6b1031d2e983b8dc3ab0", "16", []string{"_current.go"}},
}

const repository = "../.."

var errNoHistory = errors.New("a released commit is not in git's history (in a shallow clone, run git fetch --unshallow)")

var (
	binaries string // their folder
	buildErr error
)

func TestMain(m *testing.M) {
	var err error
	if binaries, err = os.MkdirTemp("", "sqllock-upgrade"); err != nil {
		panic(err)
	}
	defer os.RemoveAll(binaries)
	buildErr = buildAll()
	m.Run()
}

func buildAll() error {
	var group errgroup.Group
	for b := range releases {
		group.Go(b.compileRelease)
	}
	group.Go(func() error { return current.compile(repository) })
	return group.Wait()
}

func (b build) compileRelease() error {
	archive, tree := b.path()+".tar", string(b)+"-tree"
	if err := run(repository, "git", "archive", "--prefix="+tree+"/", "--output="+archive, releases[b].commit); err != nil {
		return fmt.Errorf("%w: %w", errNoHistory, err)
	}
	if err := run(binaries, "tar", "-xf", archive); err != nil {
		return err
	}
	return b.compile(filepath.Join(binaries, tree))
}

func (b build) path() string { return filepath.Join(binaries, string(b)) }

// compile builds the worker against the module in tree.
func (b build) compile(tree string) error {
	source, err := filepath.Abs("testdata/worker")
	if err != nil {
		return err
	}
	files, err := filepath.Glob(filepath.Join(source, "*.go"))
	if err != nil {
		return err
	}
	for _, ending := range releases[b].lacks {
		files = slices.DeleteFunc(files, func(file string) bool { return strings.HasSuffix(file, ending) })
	}
	args := []string{"build", "-ldflags=-s", "-o", b.path()}
	if b != current { // a release is compiled afresh each time, which is quicker without optimising
		args = append(args, "-gcflags=github.com/sqllock/sqllock/...=-N -l -dwarf=false")
	}
	return run(tree, "go", append(args, files...)...)
}

func run(dir, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	// The command's tests also build without cgo, so the drivers are compiled once for both.
	cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOWORK=off")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", program, args[0], err, strings.TrimSpace(string(out)))
	}
	return nil
}
