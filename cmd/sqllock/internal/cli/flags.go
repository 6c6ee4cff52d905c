package cli

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/spf13/pflag"
)

// seconds is a flag that takes a duration or, as flock does, a number of seconds.
type seconds struct{ time.Duration }

func (s *seconds) Type() string { return "seconds" }

func (s *seconds) Set(text string) (err error) {
	if s.Duration, err = time.ParseDuration(text); err != nil {
		s.Duration, err = time.ParseDuration(text + "s")
	}
	if err != nil || s.Duration < 0 {
		return errors.New("want a number of seconds, or a duration such as 90s")
	}
	return nil
}

// nonEmpty is a flag that sets a condition, which an unset shell variable must not lift.
type nonEmpty string

func (n *nonEmpty) Type() string   { return "string" }
func (n *nonEmpty) String() string { return string(*n) }

func (n *nonEmpty) Set(text string) error {
	if text == "" {
		return errors.New("it is empty")
	}
	*n = nonEmpty(text)
	return nil
}

// plainFlagError says what a flag takes, where pflag would pass on strconv's error.
func plainFlagError(err error) error {
	bad, ok := errors.AsType[*pflag.InvalidValueError](err)
	if !ok || !errors.As(err, new(*strconv.NumError)) {
		return err
	}
	const boolean = "true or false"
	wants := map[string]string{"bool": boolean, "boolfunc": boolean, "uint8": "a whole number from 0 to 255"}
	flag := bad.GetFlag()
	return fmt.Errorf("--%s must be %s, not %q", flag.Name, cmp.Or(wants[flag.Value.Type()], "a whole number"), bad.GetValue())
}
