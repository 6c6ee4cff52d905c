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
	findJobs   = statement("find_jobs")
	jobRows    = statement("jobs_of")
	recentRuns = statement("recent_runs")
)

// maxPage bounds the jobs in a page, and the records for each.
const maxPage = 1000

// A JobQuery selects a page of jobs.
type JobQuery struct {
	// Names, unless empty, are the jobs to return. Of the other fields, only Recent then counts.
	Names []string
	// From is the first name of the page, and Contains is looked for in names, byte for byte.
	From, Contains string
	// Paused keeps only the jobs that are paused.
	Paused bool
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
		page, err := s.findKeys(ctx, c, q)
		if err != nil || len(page) == 0 {
			return err
		}
		states, err := s.ledger.readStates(ctx, c, stateQueries{jobRows, openRuns, storedOf}, stmt.Bytes(page))
		if err != nil {
			return err
		}
		recent, err := readRecent(ctx, c, page, q.Recent, false)
		jobs = jobsOf(states)
		for i, j := range jobs {
			jobs[i].Recent = records(recent[s.jobKey(j.Name)])
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return jobs, nil
}

func (s *Scheduler) findKeys(ctx context.Context, c *store.Conn, q JobQuery) (page []string, err error) {
	if len(q.Names) > 0 {
		return column[[]string](q.Names, s.jobKey), nil
	}
	expires := int64(math.MaxInt64)
	if q.Overdue != 0 {
		now, err := store.Now(ctx, c)
		if err != nil {
			return nil, err
		}
		expires = now.Add(forgetAfter - q.Overdue).UnixMicro()
	}
	prefix, before := keys.Namespace(s.locker.Namespace())
	err = c.Query(ctx, findJobs, store.Collect(&page),
		[]byte(s.jobKey(q.From)), before, len(prefix)+1, []byte(keys.Encode("", q.Contains)), number(q.Paused), expires, cmp.Or(q.Limit, 100))
	return page, err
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
