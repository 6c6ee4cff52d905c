// Package stmt loads named SQL statements from files and binds their arguments.
//
// A package keeps its SQL in postgres.sql, mysql.sql and sqlite.sql, and what
// is the same everywhere in all.sql. A statement starts with a line such as
//
//	-- name: renew(keys, ttl)
//
// which gives the order of the Go arguments, and refers to them as :keys and
// :ttl. A [List] argument is an array on Postgres. Elsewhere the text between
// /*[*/ and /*]*/ is repeated for each element, with commas between. A
// statement named renew_one, if there is one, stands in for lists of one element.
//
// The word "divisible" after the parentheses says that running the statement on each
// part of its lists in turn does the same as running it once; see [Statement.Halves].
//
// Tables and functions are named without a schema; [Schema.Qualify] adds one.
package stmt

import (
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/sqllock/sqllock/internal/dialect"
)

// A Statement is one named statement, in each dialect that has it.
type Statement struct {
	name  string
	forms map[dialect.Dialect]*form
	one   *Statement
	// usesTables means that some form names a table or function of ours.
	usesTables bool
}

type form struct {
	text      string
	params    []string
	divisible bool
	bound     sync.Map // shape → *binding
}

// A shape is all that a statement's text takes from its arguments.
type shape struct {
	length  int // of the lists
	encoded argSet
}

// A binding is SQL with placeholders, and where each one's value comes from.
type binding struct {
	sql   string
	slots []slot
}

type slot struct{ arg, element int }

var (
	header = regexp.MustCompile(`^-- name: (\w+)\(([\w, ]*)\)( divisible)?\r?\n?$`)
	// A cast matches too, so that "::text" is not taken for ":text".
	param  = regexp.MustCompile(`::?[a-z]\w*`)
	repeat = regexp.MustCompile(`(?s)/\*\[\*/(.*?)/\*\]\*/`)
)

// Load reads a package's embedded files and returns a look-up by name. The look-up
// takes the facts that make a dialect need the statement. It panics unless exactly
// those dialects have it, so a missing one fails as the program starts.
func Load(files fs.FS) func(name string, neededWith ...dialect.Fact) *Statement {
	all := Read(files)
	return func(name string, neededWith ...dialect.Fact) *Statement {
		var facts dialect.Fact
		for _, fact := range neededWith {
			facts |= fact
		}
		s := all.Named(name)
		for _, d := range dialect.All {
			if has := s.In(d); has != d.Has(facts) {
				panic(fmt.Sprintf("sqllock: SQL statement %s: has a form for %v is %v, against the facts given", name, d, has))
			}
		}
		return s
	}
}

// A Set is the statements of some files, in the order in which they first appear.
type Set []*Statement

// Read parses a package's embedded files, any of which may be absent.
func Read(files fs.FS) (all Set) {
	for _, d := range dialect.All {
		for _, file := range []string{"all.sql", d.String() + ".sql"} {
			raw, _ := fs.ReadFile(files, file)
			for _, section := range split(string(raw)) {
				s := all.Named(section.name)
				if s == nil {
					s = &Statement{name: section.name, forms: map[dialect.Dialect]*form{}}
					all = append(all, s)
				}
				text := strings.TrimSpace(string(section.body))
				s.forms[d] = &form{text: strings.TrimSuffix(text, ";"), params: strings.Split(section.params, ", "), divisible: section.divisible}
				s.usesTables = s.usesTables || strings.Contains(text, "sqllock_")
			}
		}
	}
	for _, s := range all {
		s.one = all.Named(s.name + "_one")
	}
	return all
}

// A section is a statement as a file has it, without its comment lines.
type section struct {
	name, params string
	divisible    bool
	body         []byte
}

// split goes by lines. Every program runs it as it starts, and searching whole files
// with a regular expression would take milliseconds.
func split(file string) (all []section) {
	for line := range strings.Lines(file) {
		if strings.HasPrefix(strings.TrimSpace(line), "--") {
			if h := header.FindStringSubmatch(line); h != nil {
				all = append(all, section{name: h[1], params: h[2], divisible: h[3] != ""})
			}
		} else if len(all) > 0 {
			last := &all[len(all)-1]
			last.body = append(last.body, line...)
		}
	}
	return all
}

// Named returns nil if there is no such statement.
func (all Set) Named(name string) *Statement {
	if i := slices.IndexFunc(all, func(s *Statement) bool { return s.name == name }); i >= 0 {
		return all[i]
	}
	return nil
}

// AnyRows returns a query of whether any of the set's queries, which have the same
// parameters, has a row.
func (all Set) AnyRows() *Statement {
	joined := &Statement{name: "any_rows", forms: map[dialect.Dialect]*form{}, usesTables: true}
	for _, s := range all {
		for d, f := range s.forms {
			if joined.forms[d] == nil {
				joined.forms[d] = &form{text: "SELECT false", params: f.params}
			}
			joined.forms[d].text += "\nOR EXISTS (" + f.text + ")"
		}
	}
	return joined
}

// Name returns the statement's name.
func (s *Statement) Name() string { return s.name }

// In reports whether the dialect has the statement. No dialect has a nil one.
func (s *Statement) In(d dialect.Dialect) bool { return s != nil && s.forms[d] != nil }

// Takes reports whether the statement has a parameter in the dialect.
func (s *Statement) Takes(d dialect.Dialect, param string) bool {
	return slices.Contains(s.forms[d].params, param)
}

// UsesTables reports whether the statement has a name that starts with sqllock_.
func (s *Statement) UsesTables() bool { return s.usesTables }

// Text returns the SQL of a statement that has no list.
func (s *Statement) Text(d dialect.Dialect) string { return s.forms[d].bind(d, shape{length: 1}).sql }

// Bind returns the statement's text and its arguments in placeholder order.
// Lists must have one length, above zero. Outside Postgres they are padded with
// their last element, which keeps prepared statements few, so
// a statement must not mind a repeated element.
func (s *Statement) Bind(d dialect.Dialect, args ...any) (string, []any) {
	f := s.forms[d]
	if f == nil {
		panic("sqllock: SQL statement " + s.name + " has no form for " + d.String())
	}
	n, arrays := 1, d.Has(dialect.Arrays)
	for _, a := range args {
		if l, ok := a.(List); ok && l.length() == 1 && s.one != nil && s.one.In(d) {
			f, arrays = s.one.forms[d], false
		} else if ok && !arrays {
			n = Padded(l.length())
		}
	}
	sh := shape{n, toEncode(d, args)}
	cached, ok := f.bound.Load(sh)
	if !ok {
		cached, _ = f.bound.LoadOrStore(sh, f.bind(d, sh))
	}
	b := cached.(*binding)

	values := make([]any, len(b.slots))
	for i, at := range b.slots {
		switch l, ok := args[at.arg].(List); {
		case !ok:
			values[i] = args[at.arg]
		case arrays:
			values[i] = l.array()
		default:
			values[i] = l.at(min(at.element, l.length()-1))
		}
		if sh.encoded.has(at.arg) {
			values[i] = encode(values[i])
		}
	}
	return b.sql, values
}

func (f *form) bind(d dialect.Dialect, sh shape) *binding {
	b := &binding{}
	var sql strings.Builder
	write := func(text string, element int) {
		sql.WriteString(param.ReplaceAllStringFunc(text, func(name string) string {
			at := slot{slices.Index(f.params, name[1:]), element}
			if at.arg < 0 {
				return name
			}
			if !d.Has(dialect.Arrays) {
				b.slots = append(b.slots, at)
				if sh.encoded.has(at.arg) {
					return decoded
				}
				return "?"
			}
			if !slices.Contains(b.slots, at) {
				b.slots = append(b.slots, at)
			}
			return "$" + strconv.Itoa(slices.Index(b.slots, at)+1)
		}))
	}
	from := 0
	for _, m := range repeat.FindAllStringSubmatchIndex(f.text, -1) {
		write(f.text[from:m[0]], 0)
		for i := range sh.length {
			if i > 0 {
				sql.WriteByte(',')
			}
			write(f.text[m[2]:m[3]], i)
		}
		from = m[1]
	}
	write(f.text[from:], 0)
	b.sql = sql.String()
	return b
}
