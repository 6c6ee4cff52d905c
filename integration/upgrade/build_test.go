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

	"github.com/sqllock/sqllock/integration/internal/child"
	"github.com/sqllock/sqllock/integration/internal/servers"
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

// compileRelease keeps the release's files in one place, as the go command would compile
// them again in any other.
func (b build) compileRelease() error {
	tree := filepath.Join(servers.CacheDir(), "releases", releases[b].commit)
	if _, err := os.Stat(tree); err != nil {
		if err := b.extract(tree); err != nil {
			return err
		}
	}
	return b.compile(tree)
}

func (b build) extract(tree string) error {
	archive, files := b.path()+".tar", b.path()+"-tree"
	if err := run(repository, "git", "archive", "--prefix="+filepath.Base(files)+"/", "--output="+archive, releases[b].commit); err != nil {
		return fmt.Errorf("%w: %w", errNoHistory, err)
	}
	if err := run(binaries, "tar", "-xf", archive); err != nil {
		return err
	}
	return servers.SaveCopy(files, tree)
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
	return child.Build(tree, b.path(), files...)
}

func run(dir, program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", program, args[0], err, strings.TrimSpace(string(out)))
	}
	return nil
}
