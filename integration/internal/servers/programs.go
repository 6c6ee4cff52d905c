package servers

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
)

// OldestEnv names the variable that selects the oldest supported Postgres and MySQL.
const OldestEnv = "SQLLOCK_TEST_OLDEST"

// ErrNotInstalled means that a server's programs are missing.
var ErrNotInstalled = errors.New("not installed")

// Release returns the release series under test. scripts/install-servers
// installs the same ones. It is empty for kinds that come from the system.
func (k Kind) Release() string {
	if os.Getenv(OldestEnv) != "" {
		return map[Kind]string{Postgres: "15", MySQL: "8.0"}[k]
	}
	return map[Kind]string{Postgres: "18", MySQL: "8.4"}[k]
}

// CacheDir is where things are kept between runs. It makes the same choice as scripts/cache-dir.
func CacheDir() string {
	if dir := os.Getenv("SQLLOCK_TEST_CACHE"); dir != "" {
		return dir
	}
	if os.Geteuid() == 0 {
		return "/var/cache/sqllock"
	}
	if dir := os.Getenv("XDG_CACHE_HOME"); dir != "" {
		return filepath.Join(dir, "sqllock")
	}
	return filepath.Join(os.Getenv("HOME"), ".cache", "sqllock")
}

// Strict reports whether the run must have every server, in the release under test.
func Strict() bool { return InCI() || os.Getenv(OldestEnv) != "" }

// condaPackages names the packages that scripts/install-servers puts in the cache.
var condaPackages = map[Kind]string{Postgres: "postgresql", MySQL: "mysql-server"}

func (k Kind) condaDir() string {
	return filepath.Join(CacheDir(), condaPackages[k]+"-"+k.Release(), "bin")
}

const (
	// debianPostgres has a folder for each release that Debian or Ubuntu has installed.
	debianPostgres = "/usr/lib/postgresql"
	oldestPostgres = 15
)

// SubstitutePostgres returns the release of the distribution's Postgres that local
// servers run in place of the one under test, or nothing if they do not.
func SubstitutePostgres() string {
	if _, err := exec.LookPath(filepath.Join(Postgres.condaDir(), "postgres")); err == nil || Strict() {
		return ""
	}
	newest := 0
	entries, _ := os.ReadDir(debianPostgres)
	for _, entry := range entries {
		release, _ := strconv.Atoi(entry.Name())
		// The client alone also makes a folder.
		if _, err := exec.LookPath(filepath.Join(debianPostgres, entry.Name(), "bin", "postgres")); err == nil {
			newest = max(newest, release)
		}
	}
	if newest < oldestPostgres {
		return ""
	}
	return strconv.Itoa(newest)
}

// program returns the path of one of a kind's programs.
func (k Kind) program(name string) (string, error) {
	candidates := []string{name, "/usr/local/sbin/" + name, "/usr/sbin/" + name}
	// Never from PATH: its Postgres may be any version, and its mysqld MariaDB.
	if condaPackages[k] != "" {
		candidates = []string{filepath.Join(k.condaDir(), name)}
	}
	if release := SubstitutePostgres(); k == Postgres && release != "" {
		candidates = []string{filepath.Join(debianPostgres, release, "bin", name)}
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is %w", candidates[0], ErrNotInstalled)
}
