package scheduler

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
)

var (
	fingerprint   = statement("fingerprint")
	register      = statement("register")
	heartbeat     = statement("heartbeat")
	deregister    = statement("deregister")
	registrations = statement("registrations")
)

// minLiveness keeps heartbeats rare when the locker's TTL is short.
const minLiveness = 10 * time.Second

// A registration is one instance's schedule for one job.
type registration struct {
	Job   string `json:"job"`
	Spec  string `json:"spec"`
	Since int64  `json:"since"`
}

// A registry publishes this instance's schedules, and follows the jobs and the
// other instances with one statement while nothing changes.
type registry struct {
	*Scheduler
	clock    time.Time // the database's, as of polled
	polled   time.Time
	seen     [2]string // the fingerprint when states was loaded
	since    map[*job]int64
	sent     int // the Scheduler's edits that are published; -1 for none
	lastBeat time.Time

	states     map[string]*state       // by job key; nil unless just loaded
	inForce    map[string]registration // by job name
	registered []string                // the rows that inForce comes from
}

// now is never ahead of the database, as its clock was read before polled.
func (r *registry) now() time.Time { return r.clock.Add(time.Since(r.polled)) }

func (r *registry) sync(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.ledger.patience())
	defer cancel()
	after, before := keys.Namespace(r.locker.Namespace())
	return r.store.Quick(ctx, func(c *store.Conn) error {
		var micros int64
		var current [2]string
		if err := c.Query(ctx, fingerprint, store.Into(&micros, &current[0], &current[1]), after, before); err != nil {
			return err
		}
		r.clock, r.polled = fromMicros(micros), time.Now()
		if err := r.publish(ctx, c); err != nil || current == r.seen {
			return err
		}
		// Jobs are read first: an instance registers a spec before it puts it in force.
		states, err := r.ledger.readStates(ctx, c, allJobs, allOpenRuns, after, before)
		if err != nil {
			return err
		}
		if err = r.readRegistrations(ctx, c, after, before); err == nil {
			r.seen, r.states = current, states
		}
		return err
	})
}

func (r *registry) publish(ctx context.Context, c *store.Conn) error {
	liveness := max(r.ledger.ttl, minLiveness)
	now, expires := r.clock.UnixMicro(), r.clock.Add(liveness).UnixMicro()
	mine, edits := r.unpublished()
	if mine == nil {
		if time.Since(r.lastBeat) < liveness/3 {
			return nil
		}
		result, err := c.Exec(ctx, heartbeat, []byte(r.key), expires)
		if err != nil {
			return err
		}
		if r.lastBeat = r.polled; result.Rows > 0 {
			return nil
		}
		r.sent = -1 // reaped while this process was away
		mine, edits = r.unpublished()
	}
	text, _ := json.Marshal(mine) // strings and integers cannot fail
	if _, err := c.Exec(ctx, register, []byte(r.key), text, now, expires); err != nil {
		return err
	}
	r.sent, r.lastBeat, r.seen = edits, r.polled, [2]string{}
	return nil
}

// unpublished returns all of this instance's schedules if any have changed.
func (r *registry) unpublished() (mine []registration, edits int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.sent == r.edits {
		return nil, r.edits
	}
	mine, since := []registration{}, map[*job]int64{}
	for _, j := range r.jobs {
		if !j.wrapped {
			since[j] = cmp.Or(r.since[j], r.clock.UnixMicro())
			mine = append(mine, registration{j.name, j.schedule.String(), since[j]})
		}
	}
	r.since = since
	return mine, r.edits
}

// readRegistrations updates inForce. They change far less often than jobs do.
func (r *registry) readRegistrations(ctx context.Context, c *store.Conn, after, before []byte) error {
	var texts []string
	if err := c.Query(ctx, registrations, store.Collect(&texts), after, before, r.clock.UnixMicro()); err != nil {
		return err
	}
	if slices.Sort(texts); slices.Equal(texts, r.registered) {
		return nil
	}
	latest := map[string]registration{}
	for _, text := range texts {
		var theirs []registration
		if err := json.Unmarshal([]byte(text), &theirs); err != nil {
			return fmt.Errorf("sqllock: a row of sqllock_schedulers: %w", err)
		}
		for _, reg := range theirs {
			if best := latest[reg.Job]; cmp.Or(cmp.Compare(reg.Since, best.Since), cmp.Compare(reg.Spec, best.Spec)) > 0 {
				latest[reg.Job] = reg
			}
		}
	}
	r.registered, r.inForce = texts, latest
	return nil
}

func (r *registry) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = r.store.Quick(ctx, func(c *store.Conn) error { // or else it expires
		_, err := c.Exec(ctx, deregister, []byte(r.key))
		return err
	})
}
