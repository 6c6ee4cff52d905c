package scheduler

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/store"
)

var latestFailures = statement("latest_failures")

// A Failure is a job's latest record that failed, timed out, crashed or was missed.
type Failure struct {
	Record
	// Recovered means that a run which started no earlier has succeeded.
	Recovered bool
}

// A FailureQuery selects a page of failures.
type FailureQuery struct {
	// Contains is looked for in the names of jobs. Case and surrounding spaces are ignored.
	Contains string
	// Offset and Limit select the page. Limit is 100 if zero, and at most 1,000.
	Offset, Limit int
}

// Failures returns the latest failure of each job that has one in its history. Those that
// have not recovered come first, and within each group the latest does. It takes time in
// proportion to the number of such jobs, however long their histories are.
func (s *Scheduler) Failures(ctx context.Context, q FailureQuery) (failures []Failure, err error) {
	if min(q.Offset, q.Limit) < 0 || q.Limit > maxPage {
		return nil, fmt.Errorf("sqllock: a page has up to %d failures from an offset of zero or more, and not %d from %d", maxPage, q.Limit, q.Offset)
	}
	after, before := keys.Namespace(s.namespace)
	search, offset, limit := keys.NewSearch(q.Contains), q.Offset, cmp.Or(q.Limit, 100)
	if search != "" {
		offset, limit = 0, math.MaxInt32
	}
	err = s.store.Run(ctx, func(c *store.Conn) error {
		failures = nil
		return c.Query(ctx, latestFailures, func(scan store.Scan) error {
			var recovered bool
			e, err := scanEntry(func(columns ...any) error { return scan(append(columns, &recovered)...) })
			if search.In(e.Job) {
				failures = append(failures, Failure{e.Record, recovered})
			}
			return err
		}, after, before, offset, limit)
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(failures, func(a, b Failure) int {
		return cmp.Or(cmp.Compare(number(a.Recovered), number(b.Recovered)), b.Start.Compare(a.Start), strings.Compare(a.Job, b.Job),
			b.Tick.Compare(a.Tick), cmp.Compare(b.Attempt, a.Attempt))
	})
	// A job can have two with one start, such as missed ticks and the late run that follows them.
	failures = slices.CompactFunc(failures, func(a, b Failure) bool { return a.Job == b.Job })
	failures = failures[min(q.Offset-offset, len(failures)):]
	return failures[:min(cmp.Or(q.Limit, 100), len(failures))], nil
}
