package scheduler

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/instances"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/internal/trouble"
)

// pageSize is how many schedules one row has, so that a change costs one row.
const pageSize = 256

// A registration is one instance's schedule for one job, or says that it handles a kind.
type registration struct {
	Job   string `json:"job"`
	Spec  string `json:"spec"`
	Since int64  `json:"since"`
	Kind  string `json:"kind,omitempty"`
}

// subject is the job's name. For a kind it is not UTF-8, and so no job's name.
func (r registration) subject() string {
	if r.Kind != "" {
		return "\xff" + r.Kind
	}
	return r.Job
}

// A page is the added jobs and the kinds that one row publishes. Scheduler.mu guards it.
type page struct {
	jobs  []*job
	dirty bool
}

// list puts an added job or a kind on a page. It and unlist are called with the mutex held.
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
	announced
	lastBeat time.Time
	version  int64  // of the last row written
	rows     int    // that this instance has written
	seen     string // the fingerprint of what has been announced
}

func newRegistry(s *Scheduler) registry {
	r := registry{Scheduler: s, announced: newAnnounced()}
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

// publish reports whether it has written any schedule.
func (r *registry) publish(ctx context.Context, c *store.Conn, now time.Time) (wrote bool, err error) {
	liveness := instances.Life(r.ledger.ttl)
	expires := now.Add(liveness)
	if r.rows > 0 && time.Since(r.lastBeat) >= liveness/3 {
		left, err := instances.Renew(ctx, c, r.key, expires)
		if err != nil {
			return false, err
		}
		r.lastBeat = time.Now()
		if left < r.rows { // reaped while this process was away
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
		if err := instances.Write(ctx, c, r.key, i, text, r.version, expires); err != nil {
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
				return registration{j.name, j.schedule.String(), j.since, j.kind}
			})
		}
	}
	return nil, nil
}

func (r *registry) reportUnreadable(ctx context.Context) {
	for row, cause := range r.unreadable {
		namespace, name := keys.Decode(row)
		r.ledger.troubles.Report(ctx, r.store, r.config.log(), trouble.Subject("the schedules of instance", name, namespace), cause)
	}
	clear(r.unreadable)
}
