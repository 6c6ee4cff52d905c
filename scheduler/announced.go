package scheduler

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/instances"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
)

// announced is what the live instances of a namespace have registered.
type announced struct {
	versions map[string]int64                   // by row
	names    map[string][]string                // of the jobs in each row
	byJob    map[string]map[string]registration // by job name, then by row
	// unreadable has the rows that have yet to be reported.
	unreadable map[string]error
}

func newAnnounced() announced {
	return announced{versions: map[string]int64{}, names: map[string][]string{}, byJob: map[string]map[string]registration{}, unreadable: map[string]error{}}
}

// refresh reads the rows that have changed, and returns the names of the jobs whose
// schedule in force has changed with them.
func (a *announced) refresh(ctx context.Context, c *store.Conn, namespace string, now time.Time) (changed []string, err error) {
	after, before := keys.Namespace(namespace)
	live, err := instances.Live(ctx, c, after, before, now)
	if err != nil {
		return nil, err
	}
	for row := range a.versions {
		if _, ok := live[row]; !ok {
			changed = append(changed, a.replace(row, nil)...)
			delete(a.versions, row)
		}
	}
	for row, version := range live {
		if a.versions[row] == version {
			continue
		}
		text, err := instances.Read(ctx, c, row)
		if err != nil {
			return changed, err
		}
		var theirs []registration
		if err := json.Unmarshal(text, &theirs); err != nil {
			theirs, a.unreadable[row] = nil, err
		}
		changed, a.versions[row] = append(changed, a.replace(row, theirs)...), version
	}
	return changed, nil
}

func (a *announced) replace(row string, with []registration) (changed []string) {
	names := column[[]string](with, registration.subject)
	was := map[string]string{}
	for _, name := range slices.Concat(a.names[row], names) {
		was[name] = a.inForce(name)
	}
	for _, name := range a.names[row] {
		delete(a.byJob[name], row)
		if len(a.byJob[name]) == 0 {
			delete(a.byJob, name)
		}
	}
	for _, reg := range with {
		name := reg.subject()
		if a.byJob[name] == nil {
			a.byJob[name] = map[string]registration{}
		}
		a.byJob[name][row] = reg
	}
	a.names[row] = names
	if len(names) == 0 {
		delete(a.names, row)
	}
	maps.DeleteFunc(was, func(name, spec string) bool { return a.inForce(name) == spec })
	return slices.Collect(maps.Keys(was))
}

// inForce returns the spec that a live instance registered last, or nothing.
func (a *announced) inForce(name string) string {
	var best registration
	for _, reg := range a.byJob[name] {
		if cmp.Or(cmp.Compare(reg.Since, best.Since), cmp.Compare(reg.Spec, best.Spec)) > 0 {
			best = reg
		}
	}
	return best.Spec
}

// serves reports whether a live instance has a function for a job.
func (a *announced) serves(j Job) bool {
	return len(a.byJob[j.Name]) > 0 || j.Kind != "" && len(a.byJob[registration{Kind: j.Kind}.subject()]) > 0
}
