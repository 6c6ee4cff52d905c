package scheduler

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/trouble"
)

var (
	register      = statement("register")
	heartbeat     = statement("heartbeat")
	deregister    = statement("deregister")
	registrations = statement("registrations")
	registered    = statement("registered")
)

const (
	// minLiveness keeps heartbeats rare when the locker's TTL is short.
	minLiveness = 10 * time.Second
	// pageSize is how many schedules one row has, so that a change costs one row.
	pageSize = 256
)

// A registration is one instance's schedule for one job.
type registration struct {
	Job   string `json:"job"`
	Spec  string `json:"spec"`
	Since int64  `json:"since"`
}

// A page is the added jobs that one row publishes. Scheduler.mu guards it.
type page struct {
	jobs  []*job
	dirty bool
}

// list puts an added job on a page. It and unlist are called with the mutex held.
func (s *Scheduler) list(j *job) {
	i := slices.IndexFunc(s.pages, func(p *page) bool { return len(p.jobs) < pageSize })
	if i < 0 {
		i, s.pages = len(s.pages), append(s.pages, &page{})
	}
	j.page = s.pages[i]
	j.page.jobs, j.page.dirty = append(j.page.jobs, j), true
}

func (s *Scheduler) unlist(j *job) {
	if p := j.page; p != nil {
		p.jobs, p.dirty = slices.DeleteFunc(p.jobs, func(other *job) bool { return other == j }), true
	}
}

// A registry publishes this instance's added schedules, and follows the others'.
// Only the loop's goroutine uses it.
type registry struct {
	*Scheduler
	lastBeat time.Time
	version  int64  // of the last row written
	rows     int    // that this instance has written
	seen     string // the fingerprint of the rows below

	versions map[string]int64                   // by row
	names    map[string][]string                // of the jobs in each row
	byJob    map[string]map[string]registration // by job name, then by row
	// unreadable has the rows that have yet to be reported.
	unreadable map[string]error
}

func newRegistry(s *Scheduler) registry {
	r := registry{Scheduler: s, versions: map[string]int64{}, names: map[string][]string{}, byJob: map[string]map[string]registration{}, unreadable: map[string]error{}}
	r.republish(true)
	return r
}

func (r *registry) republish(asNew bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.pages {
		p.dirty = true
		for _, j := range p.jobs {
			if asNew {
				j.since = 0
			}
		}
	}
}

// ownRows returns the bounds of this instance's rows.
func (r *registry) ownRows() (after, before []byte) { return []byte(r.key + "/"), []byte(r.key + "0") }

// publish reports whether it has written any schedule.
func (r *registry) publish(ctx context.Context, c *store.Conn, now time.Time) (wrote bool, err error) {
	liveness := max(r.ledger.ttl, minLiveness)
	expires := now.Add(liveness).UnixMicro()
	if r.rows > 0 && time.Since(r.lastBeat) >= liveness/3 {
		after, before := r.ownRows()
		result, err := c.Exec(ctx, heartbeat, after, before, expires)
		if err != nil {
			return false, err
		}
		if r.lastBeat = time.Now(); int(result.Rows) < r.rows { // reaped while this process was away
			r.republish(false)
		}
	}
	for i := 0; ; i++ {
		p, mine := r.nextDirty(&i, now)
		if p == nil {
			return wrote, nil
		}
		text, _ := json.Marshal(mine)                 // strings and integers cannot fail
		r.version = max(r.version+1, now.UnixMicro()) // rises even if the clock has not
		if _, err := c.Exec(ctx, register, []byte(r.key+"/"+strconv.Itoa(i)), text, r.version, expires); err != nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			p.dirty = true
			return wrote, err
		}
		if r.rows == 0 {
			r.lastBeat = time.Now()
		}
		wrote, r.rows = true, max(r.rows, i+1)
	}
}

// nextDirty moves i to the next page that has changed, and returns its schedules.
func (r *registry) nextDirty(i *int, now time.Time) (*page, []registration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for ; *i < len(r.pages); *i++ {
		if p := r.pages[*i]; p.dirty {
			p.dirty = false
			return p, column[[]registration](p.jobs, func(j *job) registration {
				j.since = cmp.Or(j.since, now.UnixMicro())
				return registration{j.name, j.schedule.String(), j.since}
			})
		}
	}
	return nil, nil
}

// refresh reads the rows that have changed, and returns the names of the jobs whose
// schedule in force has changed with them.
func (r *registry) refresh(ctx context.Context, c *store.Conn, now time.Time) (changed []string, err error) {
	after, before := keys.Namespace(r.locker.Namespace())
	live := map[string]int64{}
	err = c.Query(ctx, registrations, func(scan store.Scan) error {
		var row string
		var version int64
		err := scan(&row, &version)
		live[row] = version
		return err
	}, after, before, now.UnixMicro())
	if err != nil {
		return nil, err
	}
	for row := range r.versions {
		if _, ok := live[row]; !ok {
			changed = append(changed, r.replace(row, nil)...)
			delete(r.versions, row)
		}
	}
	for row, version := range live {
		if r.versions[row] == version {
			continue
		}
		text, theirs := []byte("[]"), []registration(nil)
		if err := c.Query(ctx, registered, store.Into(&text), []byte(row)); err != nil {
			return changed, err
		}
		if err := json.Unmarshal(text, &theirs); err != nil {
			theirs, r.unreadable[row] = nil, err
		}
		changed, r.versions[row] = append(changed, r.replace(row, theirs)...), version
	}
	return changed, nil
}

func (r *registry) replace(row string, with []registration) (changed []string) {
	names := column[[]string](with, func(reg registration) string { return reg.Job })
	was := map[string]string{}
	for _, name := range slices.Concat(r.names[row], names) {
		was[name] = r.inForce(name)
	}
	for _, name := range r.names[row] {
		if delete(r.byJob[name], row); len(r.byJob[name]) == 0 {
			delete(r.byJob, name)
		}
	}
	for _, reg := range with {
		if r.byJob[reg.Job] == nil {
			r.byJob[reg.Job] = map[string]registration{}
		}
		r.byJob[reg.Job][row] = reg
	}
	if r.names[row] = names; len(names) == 0 {
		delete(r.names, row)
	}
	maps.DeleteFunc(was, func(name, spec string) bool { return r.inForce(name) == spec })
	return slices.Collect(maps.Keys(was))
}

// inForce returns the spec that a live instance registered last, or nothing.
func (r *registry) inForce(name string) string {
	var best registration
	for _, reg := range r.byJob[name] {
		if cmp.Or(cmp.Compare(reg.Since, best.Since), cmp.Compare(reg.Spec, best.Spec)) > 0 {
			best = reg
		}
	}
	return best.Spec
}

func (r *registry) reportUnreadable(ctx context.Context) {
	for row, cause := range r.unreadable {
		namespace, name := keys.Decode(row)
		r.ledger.troubles.Report(ctx, r.store, r.config.log(), trouble.Subject("the schedules of instance", name, namespace), cause)
	}
	clear(r.unreadable)
}

func (r *registry) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	after, before := r.ownRows()
	_ = r.store.Quick(ctx, func(c *store.Conn) error { // or else they expire
		_, err := c.Exec(ctx, deregister, after, before)
		return err
	})
}
