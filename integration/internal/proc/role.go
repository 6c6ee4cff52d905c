// Package proc runs parts of a test in real child processes, which the test
// can kill and freeze. A child is the test binary itself, playing a role:
//
//	func init() { proc.Register("holder", hold) }
//
//	func TestMain(m *testing.M) {
//		proc.Dispatch()
//		m.Run()
//	}
package proc

import (
	"fmt"
	"os"
)

const roleEnv = "SQLLOCK_TEST_ROLE"

// Role is a child's main function. An error is printed and gives exit status 1.
type Role func(args []string) error

var (
	roles      = map[string]Role{}
	dispatched bool
)

// Register names a role. Call it before [Dispatch].
func Register(name string, role Role) {
	if _, taken := roles[name]; taken {
		panic("proc: role registered twice: " + name)
	}
	roles[name] = role
}

// Dispatch plays the role and exits if this process is a child, and otherwise
// returns. Call it first in TestMain.
func Dispatch() {
	dispatched = true
	name, isChild := os.LookupEnv(roleEnv)
	if !isChild {
		return
	}
	if err := roles[name](os.Args[1:]); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", name, err)
		os.Exit(1)
	}
	os.Exit(0)
}
