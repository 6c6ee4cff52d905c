package admin

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/ids"
	"github.com/sqllock/sqllock/internal/inventory"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/trouble"
	"github.com/sqllock/sqllock/lock"
	"github.com/sqllock/sqllock/migrations"
	"github.com/sqllock/sqllock/sqldb"
)

var (
	describe        = statement("describe")
	rights          = statement("rights")
	deniedFunctions = statement("denied_functions", dialect.Functions)
	badSettings     = statement("settings", dialect.Binlog)
)

// A Level is how much a finding matters.
type Level string

// The levels.
const (
	Good    Level = "ok"
	Warning Level = "warning"
	Refused Level = "refused" // a strategy that cannot be used here
	Bad     Level = "problem"
)

// A Finding is the result of one check.
type Finding struct {
	Check  string `json:"check"`
	Level  Level  `json:"result"`
	Detail string `json:"detail"`
}

// Doctor checks the server's version, role, durability and settings, any pooler, the
// schema and the rights on it, and lists what instances could not read or run. It then tries each kind of lock from two sessions,
// on a key of its own. It mends the order of tasks as [migrations.Up] does.
func Doctor(ctx context.Context, db *sqldb.DB) []Finding {
	s := store.Of(db)
	defer s.Use()(context.WithoutCancel(ctx))
	findings, err := server(ctx, s)
	if errors.Is(err, store.ErrLookalike) {
		return []Finding{{"version", Bad, err.Error()}}
	} else if err != nil {
		return []Finding{{"connection", Bad, err.Error()}}
	}
	inspected, complete, err := inspect(ctx, db)
	if errors.Is(err, store.ErrSchemaChoice) {
		return append(findings, Finding{"schema", Bad, err.Error()})
	}
	findings = append(findings, verdict("replica", err, Bad, "the server is a primary"))
	findings = append(findings, inspected...)
	if complete {
		findings = slices.Concat(findings, []Finding{grants(ctx, s)}, taskOrder(ctx, s))
	}
	return append(findings, exclusion(ctx, db)...)
}

// Inspect makes those of Doctor's checks that only read, on one connection. It leaves out
// the rights and the trial of each kind of lock. A server that is refused is an error.
func Inspect(ctx context.Context, db *sqldb.DB) (findings []Finding, err error) {
	s := store.Of(db)
	defer s.Use()(context.WithoutCancel(ctx))
	err = s.Run(ctx, func(c *store.Conn) (err error) {
		findings, err = describeServer(ctx, c)
		return err
	})
	if err != nil {
		return nil, err
	}
	inspected, _, err := inspect(ctx, db)
	return append(findings, inspected...), cmp.Or(err, ctx.Err())
}

// inspect makes the checks that Doctor and Inspect share, and reports whether the schema is complete.
func inspect(ctx context.Context, db *sqldb.DB) (findings []Finding, complete bool, err error) {
	s := store.Of(db)
	var direct bool
	err = s.Run(ctx, func(c *store.Conn) error {
		direct = c.Direct
		return nil
	})
	if err != nil {
		return nil, false, err
	}
	tables, complete := schema(ctx, db)
	findings = []Finding{pooler(direct), settings(ctx, s), tables}
	if complete {
		findings = append(findings, troubles(ctx, s)...)
	}
	return findings, complete, nil
}

// taskOrder has a finding only if the ids of requests had fallen behind.
func taskOrder(ctx context.Context, s *store.Store) []Finding {
	behind, err := ids.Mend(ctx, s)
	if !behind {
		return nil // the check of rights reports a table that cannot be read
	}
	return []Finding{verdict("task order", err, Bad, "the ids of requests had fallen behind, and have been mended")}
}

// troubles has a finding for each stored thing that an instance has lately been unable to
// read or run. It is a problem while it keeps being met, and then a warning for a day.
func troubles(ctx context.Context, s *store.Store) (findings []Finding) {
	const check, most, current = "stored data", 10, 10 * time.Minute
	found, err := trouble.Latest(ctx, s, most+1)
	if err != nil || len(found) == 0 {
		return []Finding{verdict(check, err, Bad, "no instance has met anything that it could not read or run")}
	}
	for _, t := range found[:min(len(found), most)] {
		f := Finding{check, Warning, fmt.Sprintf("%s could not use %s, %v ago: %s", t.Instance, t.Subject, t.Age.Round(time.Second), t.Cause)}
		if t.Age < current {
			f.Level = Bad
		}
		findings = append(findings, f)
	}
	if len(found) > most {
		findings = append(findings, Finding{check, Warning, "there are more in the table sqllock_troubles"})
	}
	return findings
}

func pooler(direct bool) Finding {
	if direct {
		return Finding{"pooler", Good, "none seen"}
	}
	return Finding{"pooler", Warning, "connections seem to pass through a pooler: uniquekey's waiters poll, and advisory is refused"}
}

func verdict(check string, err error, otherwise Level, good string) Finding {
	if err != nil {
		return Finding{check, otherwise, err.Error()}
	}
	return Finding{check, Good, good}
}

var releaseNumber = regexp.MustCompile(`^(\d+)\.?(\d*)`)

// server uses a plain transaction, which a replica too will answer.
func server(ctx context.Context, s *store.Store) ([]Finding, error) {
	tx, err := s.BeginTx(ctx, sql.LevelDefault)
	if err != nil {
		return nil, err
	}
	defer tx.End()
	if err := s.Vet(ctx, s.In(tx.Tx)); errors.Is(err, store.ErrLookalike) { // the replica check reports any other
		return nil, err
	}
	return describeServer(ctx, s.In(tx.Tx))
}

func describeServer(ctx context.Context, q store.Querier) ([]Finding, error) {
	var product, release, settings string
	var durable bool
	if err := q.Query(ctx, describe, store.Into(&product, &release, &durable, &settings)); err != nil {
		return nil, err
	}

	version := Finding{"version", Good, product + " " + release}
	oldest := map[string][]int{"Postgres": {15, 0}, "MySQL": {8, 0}, "MariaDB": {10, 11}}[product]
	if m := releaseNumber.FindStringSubmatch(release); m != nil && oldest != nil {
		major, _ := strconv.Atoi(m[1])
		minor, _ := strconv.Atoi(m[2])
		if slices.Compare([]int{major, minor}, oldest) < 0 {
			version = Finding{"version", Bad, fmt.Sprintf("%s is older than %d.%d", version.Detail, oldest[0], oldest[1])}
		}
	}
	durability := Finding{"durability", Good, settings}
	if !durable {
		durability = Finding{"durability", Warning, settings + ": a crash of the host can forget a grant, a token or a tick"}
	}
	return []Finding{version, durability}, nil
}

func settings(ctx context.Context, s *store.Store) Finding {
	found := Finding{"settings", Good, "none is in the way"}
	if !badSettings.In(s.Dialect()) {
		return found
	}
	var remedies []string
	err := s.Run(ctx, func(c *store.Conn) error {
		remedies = nil
		return c.Query(ctx, badSettings, func(scan store.Scan) error {
			var broken bool
			var remedy string
			err := scan(&broken, &remedy)
			remedies = append(remedies, remedy)
			if broken {
				found.Level = Bad
			} else if found.Level == Good {
				found.Level = Warning
			}
			return err
		})
	})
	if err != nil {
		return Finding{"settings", Bad, err.Error()}
	}
	found.Detail = cmp.Or(strings.Join(remedies, "; "), found.Detail)
	return found
}

// schema also reports whether every table is there.
func schema(ctx context.Context, db *sqldb.DB) (_ Finding, complete bool) {
	s := store.Of(db)
	var existing inventory.Inventory
	var sets []string
	err := s.Run(ctx, func(c *store.Conn) (err error) {
		existing, err = inventory.Take(ctx, c, s.Dialect())
		if err == nil {
			sets, err = s.SchemasWithTables(ctx, c)
		}
		return err
	})
	if err != nil {
		return Finding{"schema", Bad, err.Error()}, false
	}
	version, missing := existing.Version(migrations.Files, s.Dialect())
	if len(existing) == 0 && len(sets) > 0 {
		return Finding{"schema", Bad, fmt.Sprintf("there are no tables here, but there are in %q; pass --schema to use those, or run `sqllock migrate up` for a separate set", sets)}, false
	}
	if len(missing) > 0 {
		return Finding{"schema", Bad, "run `sqllock migrate up`; missing: " + strings.Join(missing, ", ")}, false
	}
	found := Finding{"schema", Good, fmt.Sprint("version ", version)}
	// The application itself needs no right on the version table.
	if status, err := migrations.Check(ctx, db); err == nil && status.Version < status.Latest {
		found = Finding{"schema", Bad, "another tool has left the version in sqllock_migrations dirty"}
	} else if err == nil {
		found.Detail = fmt.Sprint("version ", status.Version)
	}
	if len(sets) > 1 {
		found.Detail += fmt.Sprintf("; the schemas %q each have a set of tables, and do not exclude each other", sets)
	}
	return found, true
}

var tableName = regexp.MustCompile(`CREATE TABLE IF NOT EXISTS (\w+) \(\s+(\w+)`)

func grants(ctx context.Context, s *store.Store) Finding {
	var denied []string
	names, _ := fs.Glob(migrations.Files, s.Dialect().String()+"/*.up.sql") // embedded
	for _, name := range names {
		text, _ := fs.ReadFile(migrations.Files, name)
		m := tableName.FindStringSubmatch(string(text))
		if m == nil {
			continue
		}
		script, _ := rights.Bind(s.Dialect())
		err := s.Run(ctx, func(c *store.Conn) (err error) {
			for probe := range strings.SplitSeq(strings.NewReplacer("@table", m[1], "@key", m[2]).Replace(script), ";") {
				err = cmp.Or(err, c.Script(ctx, probe))
			}
			return err
		})
		if err != nil && !errors.Is(err, lock.ErrUnsupported) { // which is a setting's doing
			denied = append(denied, m[1]+": "+err.Error())
		}
	}
	if deniedFunctions.In(s.Dialect()) {
		if err := s.Run(ctx, func(c *store.Conn) error { return c.Query(ctx, deniedFunctions, store.Collect(&denied)) }); err != nil {
			denied = append(denied, err.Error())
		}
	}
	if len(denied) > 0 {
		return Finding{"rights", Bad, strings.Join(denied, "; ")}
	}
	return Finding{"rights", Good, "none is missing"}
}
