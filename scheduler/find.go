package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

var (
	findJobs      = statement("find_jobs")
	openJobs      = statement("open_jobs")
	jobRows       = statement("jobs_of")
	recentRuns    = statement("recent_runs")
	latestTelling = statement("latest_telling")
	lockRows      = statement("lock_rows")
)

// A Job is a job as the database knows it.
type Job struct {
	Name string
	Spec string // the one in force
	// Location is the spec's zone, or UTC if this build cannot read the spec.
	Location *time.Location
	// Kind and Arg are set for a stored schedule.
	Kind, Arg string
	Paused    bool
	// Next is the first tick not yet accounted for. It is in the past while no
	// instance is running the job.
	Next time.Time
	// Open lists the attempts that are pending or running.
	Open []Record
	// Served means that a live instance has added the job, or handles its kind. A wrapped job never is.
	Served bool
	// Abandoned means that a run has lost its instance, and no other is there to record the crash.
	Abandoned bool
	// Recent has the latest records, the latest tick first, if [JobQuery.Recent] asked for them.
	Recent []Record
	// Latest comes with Recent. It is the latest record of a run that has ended or was missed, or zero.
	Latest Record
	// AsOf is when the job was read, by the database's clock.
	AsOf time.Time
}

// maxPage bounds the jobs in a page, and the records for each.
const maxPage = 1000

// A JobQuery selects a page of jobs.
type JobQuery struct {
	// Names, unless empty, are the jobs to return. Of the other fields, only Recent then counts.
	Names []string
	// From is the first name of the page, and Contains is looked for in names.
	// It ignores case and surrounding spaces.
	From, Contains string
	// Paused keeps only the jobs that are paused.
	Paused bool
	// Open keeps only the jobs that have a run pending or in progress. It overrules Paused and Overdue.
	Open bool
	// Overdue, unless zero, keeps only the jobs that have had a tick due for this long, with
	// no instance touching them. That includes a job whose schedule has no more ticks.
	Overdue time.Duration
	// Limit is 100 if zero. Recent is how many records to put in [Job.Recent]. Each is at most 1,000.
	Limit, Recent int
}

// Find returns a page of the namespace's jobs, by name.
func (s *Scheduler) Find(ctx context.Context, q JobQuery) (jobs []Job, err error) {
	if min(q.Limit, q.Recent) < 0 || max(q.Limit, q.Recent, len(q.Names)) > maxPage {
		return nil, fmt.Errorf("sqllock: a page has up to %d jobs with as many records each, and not %d with %d", maxPage, cmp.Or(len(q.Names), q.Limit), q.Recent)
	}
	err = s.store.Run(ctx, func(c *store.Conn) error {
		jobs = nil
		now, err := store.Now(ctx, c)
		if err != nil {
			return err
		}
		page, err := s.findKeys(ctx, c, q, now)
		if err != nil || len(page) == 0 {
			return err
		}
		states, err := s.ledger.readStates(ctx, c, stateQueries{jobRows, openRuns, storedOf}, stmt.Bytes(page))
		if err != nil {
			return err
		}
		if jobs, err = s.describe(ctx, c, states, now); err != nil {
			return err
		}
		return s.addRecent(ctx, c, jobs, q.Recent)
	})
	if err != nil {
		return nil, err
	}
	return jobs, nil
}

// Jobs is Find for all the jobs of the namespace, whichever instances added or stored them.
func (s *Scheduler) Jobs(ctx context.Context) (all []Job, err error) {
	for q := (JobQuery{Limit: maxPage}); ; {
		jobs, err := s.Find(ctx, q)
		if err != nil {
			return nil, err
		}
		if len(jobs) == 0 {
			return all, nil
		}
		all, q.From = append(all, jobs...), jobs[len(jobs)-1].Name+"\x00"
	}
}

func (s *Scheduler) findKeys(ctx context.Context, c *store.Conn, q JobQuery, now time.Time) (page []string, err error) {
	if len(q.Names) > 0 {
		return column[[]string](q.Names, s.jobKey), nil
	}
	limit, search := cmp.Or(q.Limit, 100), keys.NewSearch(q.Contains)
	unwanted := func(key string) bool { _, name := keys.Decode(key); return !search.In(name) }
	from := s.jobKey(q.From)
	_, before := keys.Namespace(s.namespace)
	if q.Open {
		err := c.Query(ctx, openJobs, store.Collect(&page), []byte(from), before)
		slices.Sort(page)
		page = slices.DeleteFunc(slices.Compact(page), unwanted)
		return page[:min(len(page), limit)], err
	}
	expires := int64(math.MaxInt64)
	if q.Overdue != 0 {
		expires = now.Add(forgetAfter - q.Overdue).UnixMicro()
	}
	for size := limit; len(page) < limit; size = 10_000 {
		var found []string
		if err := c.Query(ctx, findJobs, store.Collect(&found), []byte(from), before, number(q.Paused), expires, size); err != nil {
			return nil, err
		}
		more := len(found) == size
		if more {
			from = found[size-1] + "\x00"
		}
		page = append(page, slices.DeleteFunc(found, unwanted)...)
		if !more {
			break
		}
	}
	return page[:min(len(page), limit)], nil
}

// describe returns the jobs by name.
func (s *Scheduler) describe(ctx context.Context, c *store.Conn, states map[string]*state, now time.Time) (jobs []Job, err error) {
	s.othersMu.Lock()
	defer s.othersMu.Unlock()
	if _, err := s.others.refresh(ctx, c, s.namespace, now); err != nil {
		return nil, err
	}
	clear(s.others.unreadable) // the instances that run jobs report them
	for _, st := range states {
		if st.removed() {
			continue
		}
		j := Job{Name: st.name, Spec: st.spec, Location: cmp.Or(st.schedule.zone, time.UTC), Paused: st.paused, Next: st.next(), Open: records(st.open), AsOf: now}
		if st.stored != nil {
			j.Kind, j.Arg = st.stored.kind, st.stored.arg
		}
		j.Served = s.others.serves(j)
		if !j.Served {
			if j.Abandoned, err = s.abandoned(ctx, c, st, now); err != nil {
				return nil, err
			}
		}
		jobs = append(jobs, j)
	}
	slices.SortFunc(jobs, func(a, b Job) int { return strings.Compare(a.Name, b.Name) })
	return jobs, nil
}

// abandoned reports whether the database has no trace of the lock of one of a job's runs.
func (s *Scheduler) abandoned(ctx context.Context, c *store.Conn, st *state, now time.Time) (bool, error) {
	const settled = 10 * keys.NoteDelay // by when a session lock has left one
	for _, e := range st.open {
		if e.Outcome != Running || now.Sub(e.Start) < settled {
			continue
		}
		var rows int
		key := keys.Encode(s.namespace, e.lockName)
		if err := c.Query(ctx, lockRows, store.Into(&rows), []byte(key), []byte(key+"\x01"), now.UnixMicro()); err != nil || rows == 0 {
			return err == nil, err
		}
	}
	return false, nil
}

func (s *Scheduler) addRecent(ctx context.Context, c *store.Conn, jobs []Job, size int) error {
	recent, err := readRecent(ctx, c, column[[]string](jobs, func(j Job) string { return s.jobKey(j.Name) }), size, false)
	if err != nil || size == 0 {
		return err
	}
	for i, j := range jobs {
		key := s.jobKey(j.Name)
		jobs[i].Recent = records(recent[key])
		telling := slices.DeleteFunc(recent[key], func(e *entry) bool { return e.Outcome == Skipped || e.Outcome == Paused || e.open() })
		if len(telling) == 0 && len(jobs[i].Recent) == size {
			after, before := keys.Children(key, keys.Run)
			if telling, err = readEntries(ctx, c, latestTelling, after, before); err != nil {
				return err
			}
		}
		if len(telling) > 0 {
			jobs[i].Latest = telling[0].Record
		}
	}
	return nil
}

// readRecent returns the latest entries of each job, the latest tick first. withSuccess
// adds the row of its latest success, if there is room.
func readRecent(ctx context.Context, c *store.Conn, jobKeys []string, size int, withSuccess bool) (map[string][]*entry, error) {
	recent := map[string][]*entry{}
	if size == 0 {
		return recent, nil
	}
	after := successKey
	if withSuccess {
		after = func(key string) string { return key }
	}
	for some := range slices.Chunk(jobKeys, 64) {
		entries, err := readEntries(ctx, c, recentRuns,
			column[stmt.Bytes](some, after),
			column[stmt.Bytes](some, func(key string) string { return keys.Child(key, keys.Run+1, "") }), size)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			recent[e.jobKey] = append(recent[e.jobKey], e)
		}
	}
	for key, entries := range recent {
		slices.SortFunc(entries, func(a, b *entry) int { return strings.Compare(b.key(), a.key()) })
		recent[key] = slices.CompactFunc(entries, func(a, b *entry) bool { return a.key() == b.key() }) // a list may be padded
	}
	return recent, nil
}
