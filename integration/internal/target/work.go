package target

import (
	"context"
	"database/sql"
	"fmt"
)

// Nothing is work that does nothing.
func Nothing(context.Context) error { return nil }

// NothingIn is Nothing in a transaction.
func NothingIn(context.Context, *sql.Tx) error { return nil }

// Numbered returns n names, made by putting 0, 1 and so on into format.
func Numbered(format string, n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf(format, i))
	}
	return names
}
