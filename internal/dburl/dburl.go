// Package dburl opens a database from the text that people keep in their configuration.
//
// Each parameter is translated, ignored because it only tunes another client, refused,
// or sent to the server as a setting. One that asks for security is never ignored or sent.
package dburl

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/sqldb"
	"github.com/sqllock/sqllock/sqldb/sqlitedb"
	"github.com/sqllock/sqllock/strategies/advisory"
	"github.com/sqllock/sqllock/strategies/forupdate"
	"github.com/sqllock/sqllock/strategies/uniquekey"
)

// A Database is an open pool and its handle.
type Database struct {
	*sql.DB
	Handle  *sqldb.DB
	Dialect dialect.Dialect
	// Schema is the Postgres schema that the URL names, if any.
	Schema string

	// rejected returns the parameters that a failure to connect blames.
	rejected func(error) []string
}

// ErrMalformed wraps what is wrong with a URL. The drivers' own messages can
// quote a password, so they are never passed on, and nor is any parameter's value.
var ErrMalformed = errors.New("bad database URL")

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

var (
	postgresPairs = regexp.MustCompile(`^(\w+\s*=.*\s)?(host|hostaddr|port|user|password|dbname|service|sslmode|application_name)\s*=`)
	mysqlDSN      = regexp.MustCompile(`(^|@)((tcp|tcp4|tcp6|unix)\(.*\))?/`)
	// schemePrefix matches "jdbc:", the database, SQLAlchemy's "+driver", and the slashes.
	schemePrefix = regexp.MustCompile(`^(?i:(jdbc:)?([a-z][\w-]*)(\+\w+)?):(//)?`)
	secureDriver = regexp.MustCompile(`(?i)ssl|tls|ssh|cipher`)

	postgresSchemes = strings.Fields("postgres postgresql pgsql psql pdo-pgsql postgis timescale timescalegis pgx pgx4 pgx5")
	mysqlSchemes    = strings.Fields("mysql mariadb mysql2 trilogy mysqli pdo-mysql mysqlgis mysql-connector")
	sqliteSchemes   = strings.Fields("sqlite sqlite3 file")
)

// A link is a URL whose scheme has been read.
type link struct {
	scheme, rest     string
	jdbc, sqlalchemy bool
}

// Open takes the forms in the documentation of cmd/sqllock: a URL, a libpq "key=value" string, or a
// go-sql-driver/mysql DSN. It does not connect. The options overrule the URL.
func Open(text string, opts ...sqldb.Option) (Database, error) {
	text = strings.TrimSpace(text)
	var l link
	hierarchical := false
	if m := schemePrefix.FindStringSubmatch(text); m != nil {
		if secureDriver.MatchString(m[3]) {
			return Database{}, malformed("the scheme's %.64q cannot be honoured; ask for TLS with sslmode", m[3])
		}
		l, hierarchical = link{strings.ToLower(m[2]), text[len(m[0]):], m[1] != "", m[3] != ""}, m[4] != ""
	}
	switch {
	case hierarchical && slices.Contains(postgresSchemes, l.scheme):
		return openPostgresURL(l, opts)
	case l.jdbc && l.scheme == "postgresql": // only a database's name
		l.rest = "localhost/" + l.rest
		return openPostgresURL(l, opts)
	case hierarchical && slices.Contains(mysqlSchemes, l.scheme):
		return openMySQL(l, opts)
	case slices.Contains(sqliteSchemes, l.scheme):
		return openSQLite(l, opts)
	case postgresPairs.MatchString(text):
		return openPostgresKeywords(text, opts)
	case !hierarchical && !strings.HasPrefix(text, "/") && mysqlDSN.MatchString(text):
		return openMySQL(link{rest: text}, opts)
	}
	return Database{}, malformed("want postgres://, mysql://, mariadb://, sqlite:PATH, or a Postgres or MySQL driver's DSN")
}

// Reach connects. If the server rejects one of the URL's parameters, the error is ErrMalformed.
func (d Database) Reach(ctx context.Context) error {
	err := d.PingContext(ctx)
	if err == nil {
		return nil
	}
	if d.rejected != nil {
		if names := d.rejected(err); len(names) > 0 {
			return malformed("the server rejects the parameter %s, or its value; correct it or remove it", strings.Join(names, " or "))
		}
	}
	return fmt.Errorf("cannot reach the database: %w", err)
}

// sqliteSecret matches the parameters of SQLite's extensions for encryption and logins.
var sqliteSecret = regexp.MustCompile(`(?i)(?:^|&)(_?(?:pragma[_=])?(?:(?:hex)?key|cipher|auth|password))(?:[=&(_]|$)`)

func openSQLite(l link, opts []sqldb.Option) (Database, error) {
	path, query, _ := strings.Cut(l.rest, "?") // a driver's settings, which we replace
	if m := sqliteSecret.FindStringSubmatch(query); m != nil {
		return Database{}, malformed("the parameter %q cannot be honoured, as this SQLite has no encryption or logins", m[1])
	}
	if l.sqlalchemy { // where an absolute path has a fourth slash
		path = strings.TrimPrefix(path, "/")
	}
	if l.scheme == "file" {
		var err error
		if path, err = url.PathUnescape(path); err != nil {
			return Database{}, fmt.Errorf("%w: %w", ErrMalformed, err)
		}
	}
	if path == "" || path == ":memory:" {
		return Database{}, malformed("sqlite: needs the path of a file")
	}
	db, err := sqlitedb.Open(path)
	if err != nil {
		return Database{}, fmt.Errorf("%w: %w", driver.ErrUnavailable, err)
	}
	return Database{DB: db, Handle: sqlitedb.New(db, opts...), Dialect: dialect.SQLite}, nil
}

// Strategies lists the strategies' names.
var Strategies = []string{"uniquekey", "forupdate", "advisory"}

// Strategy returns the strategy with a name.
func (d Database) Strategy(name string) (driver.Driver, error) {
	if strategy := Strategy(name); strategy != nil {
		return strategy(d.Handle), nil
	}
	return nil, fmt.Errorf("unknown strategy %q: want %s", name, strings.Join(Strategies, ", "))
}

// Strategy returns the constructor of a strategy, or nil.
func Strategy(name string) func(*sqldb.DB) driver.Driver {
	return map[string]func(*sqldb.DB) driver.Driver{"uniquekey": uniquekey.New, "forupdate": forupdate.New, "advisory": advisory.New}[name]
}

// SQL rewrites a query's ? placeholders for the dialect.
func (d Database) SQL(query string) string {
	for n := 1; d.Dialect.Has(dialect.Arrays) && strings.Contains(query, "?"); n++ {
		query = strings.Replace(query, "?", fmt.Sprintf("$%d", n), 1)
	}
	return query
}
