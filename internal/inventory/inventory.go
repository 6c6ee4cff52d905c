// Package inventory compares what the migrations create with what a database has.
//
// The version row cannot tell: another tool does not write it, and a partial
// restore keeps it.
package inventory

import (
	"cmp"
	"context"
	"embed"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

//go:embed *.sql
var files embed.FS

var (
	statement = stmt.Load(files)
	objects   = statement("objects")
	counters  = statement("counters", dialect.SilentSnapshots)

	// The last two forms are a row of sqllock_counters, and an index that MySQL names.
	creation = regexp.MustCompile(`CREATE (?:(?:TABLE|INDEX) IF NOT EXISTS|OR REPLACE FUNCTION) (\w+)|\('(\w+)', 0\)|ALTER TABLE (\w+) ADD INDEX \((\w+)`)
)

// An Inventory lists the tables, indexes, functions and counters that exist.
type Inventory []string

// Take reads the inventory, with no right beyond SELECT.
func Take(ctx context.Context, q store.Querier, d dialect.Dialect) (Inventory, error) {
	var names []string
	err := q.Query(ctx, objects, store.Collect(&names))
	if err == nil && counters.In(d) && slices.Contains(names, "sqllock_counters") {
		err = q.Query(ctx, counters, store.Collect(&names))
	}
	return names, err
}

// Lacks lists what a migration's text creates and the database does not have.
func (inv Inventory) Lacks(migration string) (names []string) {
	for _, name := range createdBy(migration) {
		if !slices.Contains(inv, name) {
			names = append(names, name)
		}
	}
	return names
}

// created has the names in each migration that has been searched, by its text.
var created sync.Map

func createdBy(migration string) (names []string) {
	if known, ok := created.Load(migration); ok {
		return known.([]string)
	}
	for _, m := range creation.FindAllStringSubmatch(migration, -1) {
		names = append(names, cmp.Or(m[1], m[2], m[3]+"_"+m[4]))
	}
	created.Store(migration, names)
	return names
}

// Version returns the last of a dialect's migrations before the first that is
// incomplete, and all that they lack.
func (inv Inventory) Version(migrations fs.FS, d dialect.Dialect) (version int, missing []string) {
	names, _ := fs.Glob(migrations, d.String()+"/*.up.sql") // embedded, and sorted
	for _, name := range names {
		text, _ := fs.ReadFile(migrations, name)
		missing = append(missing, inv.Lacks(string(text))...)
		if len(missing) == 0 {
			number, _, _ := strings.Cut(strings.TrimPrefix(name, d.String()+"/"), "_")
			version, _ = strconv.Atoi(number)
		}
	}
	return version, missing
}
