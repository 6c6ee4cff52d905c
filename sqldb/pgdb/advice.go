package pgdb

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/sqllock/sqllock/lock/driver"
)

var (
	errRights = errors.New("sqllock: the user needs SELECT, INSERT, UPDATE and DELETE on the sqllock tables, and EXECUTE on its functions; " +
		"`sqllock doctor` lists what to grant")
	errArguments = fmt.Errorf("%w: the transaction's wrapper does not pass arguments on; pass the *sql.Tx inside it", driver.ErrUnsupported)
	errPrepared  = fmt.Errorf("%w: a wrapped driver or transaction prepares statements, and a pooler has mixed up their sessions; "+
		"for pgx add default_query_exec_mode=exec to the URL, and pass the *sql.Tx inside a wrapper", driver.ErrUnsupported)
)

func advise(err error) error {
	var code string
	var answer sqlState
	if errors.As(err, &answer) {
		code = answer.SQLState()
	}
	switch text := err.Error(); {
	case code == "42501" && (strings.Contains(text, " sqllock_") || strings.Contains(text, "_advisory_")):
		return errRights
	case code == "42P05" || code == "26000":
		return errPrepared
	case code == "42P02" || lacksArguments(err):
		return errArguments
	}
	return nil
}

// noArguments is how pgx, which has no type for it, refuses to send a statement.
var noArguments = regexp.MustCompile(`^expected \d+ arguments, got 0$`)

func lacksArguments(err error) bool { return noArguments.MatchString(err.Error()) }
