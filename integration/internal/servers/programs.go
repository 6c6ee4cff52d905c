package servers

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// OldestEnv names the variable that selects the oldest supported Postgres and MySQL.
const OldestEnv = "SQLLOCK_TEST_OLDEST"

var errNotInstalled = errors.New("not installed")

// Release returns the release series under test. scripts/install-servers
// installs the same ones. It is empty for kinds that come from the system.
func (k Kind) Release() string {
	if os.Getenv(OldestEnv) != "" {
		return map[Kind]string{Postgres: "14", MySQL: "8.0"}[k]
	}
	return map[Kind]string{Postgres: "18", MySQL: "8.4"}[k]
}

// cacheDir makes the same choice as scripts/cache-dir.
func cacheDir() string {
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

// program returns the path of one of a kind's programs.
func (k Kind) program(name string) (string, error) {
	candidates := []string{name, "/usr/local/sbin/" + name, "/usr/sbin/" + name}
	// Never from PATH: its Postgres may be any version, and its mysqld MariaDB.
	if pkg, ok := map[Kind]string{Postgres: "postgresql", MySQL: "mysql-server"}[k]; ok {
		candidates = []string{filepath.Join(cacheDir(), pkg+"-"+k.Release(), "bin", name)}
	}
	for _, candidate := range candidates {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is %w", candidates[0], errNotInstalled)
}
