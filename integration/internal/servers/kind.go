// Package servers gives tests real database servers: shared ones for the whole
// run, and private ones to break.
package servers

import "strings"

// Kind is a server product.
type Kind string

// The kinds of server. PgBouncer is in transaction mode, in front of a Postgres.
const (
	Postgres  Kind = "postgres"
	MySQL     Kind = "mysql"
	MariaDB   Kind = "mariadb"
	PgBouncer Kind = "pgbouncer"
)

// Kinds returns every kind.
func Kinds() []Kind { return []Kind{Postgres, MySQL, MariaDB, PgBouncer} }

// Env returns the environment variable that holds the shared server's URL.
func (k Kind) Env() string { return "SQLLOCK_TEST_" + strings.ToUpper(string(k)) }

// IsPostgres reports whether the server speaks Postgres's protocol, not MySQL's.
func (k Kind) IsPostgres() bool { return k == Postgres || k == PgBouncer }
