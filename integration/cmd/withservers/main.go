// Withservers runs a command with the shared test servers' URLs in its environment.
//
//	withservers [-oldest] [-memory] [-- COMMAND...]
//
// It lists what was tested and what was not, and exits with the command's status.
// Without a command it prints the environment as export lines and keeps the
// servers until it is interrupted.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/sqllock/sqllock/integration/internal/servers"
)

// sharedMemory is Linux's file system in memory. On a disk, the files of two thousand
// short-lived databases take a fifth of the tests' processor time.
const sharedMemory = "/dev/shm"

// hasRoom asks for three times what a run needs at its peak.
func hasRoom(dir string) bool {
	const needed = 4 << 30
	var fs syscall.Statfs_t
	return syscall.Statfs(dir, &fs) == nil && fs.Bavail*uint64(fs.Bsize) >= needed
}

func main() {
	oldest := flag.Bool("oldest", false, "use the oldest supported Postgres and MySQL")
	memory := flag.Bool("memory", false, "keep local servers' files in memory, if there is room")
	flag.Parse()
	status, err := run(*oldest, *memory, flag.Args())
	if err != nil {
		fmt.Fprintln(os.Stderr, "withservers:", err)
		status = max(status, 1)
	}
	os.Exit(status)
}

func run(oldest, memory bool, command []string) (status int, err error) {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()

	if oldest {
		if err := os.Setenv(servers.OldestEnv, "1"); err != nil {
			return 0, err
		}
	}
	if memory && os.Getenv(servers.ScratchEnv) == "" && hasRoom(sharedMemory) {
		if err := os.Setenv(servers.ScratchEnv, sharedMemory); err != nil {
			return 0, err
		}
	}
	scratch, err := servers.Scratch()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(scratch)) }()
	if err := os.Setenv(servers.ScratchEnv, scratch); err != nil {
		return 0, err
	}

	var f fleet
	defer func() { err = errors.Join(err, f.close()) }()
	if err := f.start(ctx); err != nil {
		return 0, err
	}
	env := f.env()
	if oldest {
		env = append(env, servers.OldestEnv+"=1")
	}

	if len(command) == 0 {
		for _, entry := range env {
			name, value, _ := strings.Cut(entry, "=")
			fmt.Printf("export %s='%s'\n", name, strings.ReplaceAll(value, "'", `'\''`))
		}
		for _, gap := range f.gaps() {
			fmt.Fprintln(os.Stderr, "warning:", gap)
		}
		<-ctx.Done()
		return 0, nil
	}
	if status, err = runCommand(ctx, command, env); err != nil {
		return 0, err
	}
	return status, f.report(os.Stderr, scratch)
}
