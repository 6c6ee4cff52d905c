package reap

import (
	"embed"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/migrations/reaping"
)

// A rule is one kind of dead row, as package reaping describes it.
type rule struct {
	table                 string
	expired, change       *stmt.Statement
	before, after, always *stmt.Statement // each may be absent
	deletes               bool
	byOwner               bool
}

//go:embed rules
var moreRules embed.FS

var (
	written    = readRules()
	finders    = slices.DeleteFunc(slices.Clone(written), func(s *stmt.Statement) bool { return !strings.HasPrefix(s.Name(), "expired_") })
	anyExpired = finders.AnyRows()
	rules      = loadRules()
	tableName  = regexp.MustCompile(`sqllock_\w+`)
)

func readRules() stmt.Set {
	folder, _ := fs.Sub(moreRules, "rules") // the name is valid
	more := stmt.Read(folder)
	kept := slices.DeleteFunc(stmt.Read(reaping.Files), func(s *stmt.Statement) bool { return more.Named(s.Name()) != nil })
	return append(kept, more...)
}

func loadRules() map[dialect.Dialect][]rule {
	all := map[dialect.Dialect][]rule{}
	for _, d := range dialect.All {
		for _, expired := range finders {
			if !expired.In(d) {
				continue
			}
			step := func(prefix string) *stmt.Statement {
				return written.Named(prefix + strings.TrimPrefix(expired.Name(), "expired"))
			}
			r := rule{table: tableName.FindString(expired.Text(d)), expired: expired, before: step("before"), after: step("after"), always: step("always")}
			r.change, r.deletes = step("delete"), true
			if !r.change.In(d) {
				r.change, r.deletes = step("mark"), false
			}
			if !r.change.In(d) {
				panic("sqllock: " + expired.Name() + " has no statement to delete its rows on " + d.String())
			}
			r.change.MarkDivisible(d) // every rule judges each row by itself
			r.byOwner = r.change.Takes(d, "owners")
			all[d] = append(all[d], r)
		}
	}
	return all
}
