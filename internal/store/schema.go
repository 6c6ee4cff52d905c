package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/lock/driver"
)

// A handle with a schema names it in every statement, and no session setting is
// involved. So it holds through a pooler, in a caller's transaction, and beside
// another handle on the same connections. A handle without one follows the search
// path, which searchpath.go checks.

var (
	schemaExists = statement("schema_exists", dialect.Schemas)
	createSchema = statement("create_schema", dialect.Schemas)
)

// ErrSchemaChoice is wrapped by each refusal over which schema to use.
var ErrSchemaChoice = fmt.Errorf("%w", driver.ErrUnsupported)

// maxIdentifier is the length at which Postgres silently cuts a name.
const maxIdentifier = 63

// ParseSchema returns the schema that a user has named, or nil for an empty name.
func ParseSchema(d dialect.Dialect, name string) (*stmt.Schema, error) {
	var why string
	switch {
	case name == "":
		return nil, nil
	case !d.Has(dialect.Schemas):
		why = "sqldb.WithSchema and --schema are for Postgres; here the tables are in the database that the connection names"
	case len(name) > maxIdentifier || !utf8.ValidString(name) || strings.ContainsRune(name, 0):
		why = "a name is at most 63 bytes of UTF-8, without NUL"
	case name == "$user" || strings.HasPrefix(name, "pg_"): // pg_temp differs for each session
		why = "Postgres reserves that name"
	default:
		return stmt.NewSchema(name), nil
	}
	return nil, fmt.Errorf("%w: schema %.100q: %s", ErrSchemaChoice, name, why)
}

// enter points c at the handle's tables. The last user of c may have been another
// handle, which vouched for more.
func (s *Store) enter(ctx context.Context, c *Conn) error {
	if err := s.vetWriters(ctx, c); err != nil {
		return err
	}
	c.schema = s.schema
	if !s.followsSearchPath() {
		return s.badSchema
	}
	return s.pool.ownPath.vet(ctx, c)
}

// admit is enter for a caller's transaction, before a statement that uses the tables.
func (f foreign) admit(ctx context.Context, st *stmt.Statement) error {
	s := f.store
	switch {
	case f.mistake != nil:
		return f.mistake
	case !st.UsesTables() || st == tableSets:
		return nil
	case s.Dialect().Has(dialect.ConvertsParameters):
		return cmp.Or(s.badSchema, s.pool.vetProduct(ctx, f))
	case !s.followsSearchPath():
		return s.badSchema
	case s.pool.ownPath.good.Load():
		return nil
	}
	err := s.pool.callersPath.vet(ctx, f)
	if errors.Is(err, errNoQueries) {
		return s.Quick(ctx, func(*Conn) error { return nil })
	}
	return err
}

func (s *Store) followsSearchPath() bool {
	return s.Dialect().Has(dialect.Schemas) && s.options.Schema == ""
}

// PrepareSchema readies a transaction for migrations, with other migrators shut
// out. It creates the handle's schema if need be. Without one it keeps to the
// tables that the search path finds: CREATE would use the first schema of the
// path, and so start a second set in front of them.
func (c *Conn) PrepareSchema(ctx context.Context) error {
	if !c.pool.backend.Dialect.Has(dialect.Schemas) {
		return nil
	}
	if c.schema == nil {
		found, err := findTables(ctx, c)
		if found != "" {
			c.schema = stmt.NewSchema(found)
		}
		return err
	}
	// IF NOT EXISTS would need the right to create schemas even when it does exist.
	var exists bool
	if err := c.Query(ctx, schemaExists, Into(&exists), c.schema.Identifier()); err != nil || exists {
		return err
	}
	return c.script(ctx, strings.Replace(createSchema.Text(c.pool.backend.Dialect), "@schema", c.schema.Identifier(), 1))
}

// Script runs SQL that has no name, such as a migration. Its names are not
// qualified, so the schema is the search path until the transaction ends.
func (c *Conn) Script(ctx context.Context, text string) error {
	if c.schema != nil {
		text = "SET LOCAL search_path = " + c.schema.SearchPath() + ";\n" + text
	}
	return c.script(ctx, text)
}
