package scheduler

import (
	"context"
	"embed"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

//go:embed *.sql
var files embed.FS

var (
	statement   = stmt.Load(files)
	allJobs     = statement("all_jobs")
	allOpenRuns = statement("all_open_runs")
	allStored   = statement("all_stored")
	saveRuns    = statement("save_runs")
)

// forgetAfter is how long past its next tick a job that nobody runs is remembered.
// The queries for what is due, and released processes, have the same figure.
const forgetAfter = 30 * 24 * time.Hour

// specs spares parsing a spec, and loading its zone, for each row read.
type specs struct {
	mu     sync.Mutex
	parsed map[string]parsed
}

type parsed struct {
	schedule Schedule
	err      error
}

// get returns the zero Schedule for a spec that this process cannot read.
func (s *specs) get(spec string) Schedule {
	schedule, _ := s.read(spec)
	return schedule
}

// read also says why. No spec at all is no error.
func (s *specs) read(spec string) (Schedule, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, ok := s.parsed[spec]
	if !ok && spec != "" {
		if s.parsed == nil || len(s.parsed) > 100_000 {
			s.parsed = map[string]parsed{}
		}
		p.schedule, p.err = parseStored(spec)
		if p.err != nil {
			p = parsed{err: fmt.Errorf("its spec %.200q: %w", spec, p.err)}
		}
		s.parsed[spec] = p
	}
	return p.schedule, p.err
}

// stateQueries read the three parts of some states, with the same arguments.
type stateQueries struct{ jobs, runs, stored *stmt.Statement }

func (l *ledger) readStates(ctx context.Context, q store.Querier, queries stateQueries, args ...any) (map[string]*state, error) {
	states := map[string]*state{}
	err := q.Query(ctx, queries.jobs, func(scan store.Scan) error {
		var st state
		var lastTick int64
		err := scan(&st.key, &st.spec, &lastTick, &st.paused, &st.version)
		_, st.name = keys.Decode(st.key)
		st.schedule, st.lastTick = l.specs.get(st.spec), fromMicros(lastTick)
		states[st.key] = &st
		return err
	}, args...)
	if err != nil || len(states) == 0 {
		return states, err
	}
	open, err := readEntries(ctx, q, queries.runs, args...)
	for _, e := range open {
		if st := states[e.jobKey]; st != nil {
			st.open = append(st.open, e)
		}
	}
	if err != nil {
		return nil, err
	}
	schedules, err := readStored(ctx, q, queries.stored, args...)
	for key, st := range states {
		st.stored = schedules[key]
	}
	return states, err
}

func readEntries(ctx context.Context, q store.Querier, st *stmt.Statement, args ...any) (entries []*entry, err error) {
	err = q.Query(ctx, st, func(scan store.Scan) error {
		e, err := scanEntry(scan)
		entries = append(entries, e)
		return err
	}, args...)
	return entries, err
}

func scanEntry(scan store.Scan) (*entry, error) {
	var e entry
	var tick, lastTick, start, end int64
	err := scan(&e.jobKey, &tick, &lastTick, &e.OnDemand, &e.Attempt, &e.crashes, &e.transactional,
		&e.lockName, &e.owner, &e.Instance, &start, &end, &e.Outcome, &e.Error)
	_, e.Job = keys.Decode(e.jobKey)
	if e.Attempt == 0 {
		e.Spec = e.lockName
	}
	e.Tick, e.LastTick, e.Start = fromMicros(tick), fromMicros(lastTick), fromMicros(start)
	e.Duration = time.Duration(end-start) * time.Microsecond
	return &e, err
}

func writeStates(ctx context.Context, q store.Querier, st *stmt.Statement, states []*state) error {
	if len(states) == 0 {
		return nil
	}
	_, err := q.Exec(ctx, st,
		column[stmt.Bytes](states, func(s *state) string { return s.key }),
		column[stmt.Bytes](states, func(s *state) string { return s.spec }),
		column[stmt.Ints](states, func(s *state) int64 { return s.lastTick.UnixMicro() }),
		column[stmt.Ints](states, func(s *state) int64 { return number(s.paused) }),
		column[stmt.Ints](states, func(s *state) int64 { return s.version }),
		column[stmt.Ints](states, (*state).expiry),
	)
	return err
}

func (st *state) expiry() int64 {
	if st.paused {
		return math.MaxInt64
	}
	last := later(st.now, st.next())
	return last.Add(forgetAfter).UnixMicro()
}

func writeEntries(ctx context.Context, q store.Querier, entries []*entry, expires time.Time) error {
	for all := range slices.Chunk(entries, 256) {
		_, err := q.Exec(ctx, saveRuns,
			column[stmt.Bytes](all, (*entry).key),
			column[stmt.Bytes](all, func(e *entry) string { return e.jobKey }),
			column[stmt.Ints](all, func(e *entry) int64 { return e.Tick.UnixMicro() }),
			column[stmt.Ints](all, func(e *entry) int64 { return e.LastTick.UnixMicro() }),
			column[stmt.Ints](all, func(e *entry) int64 { return number(e.OnDemand) }),
			column[stmt.Ints](all, func(e *entry) int64 { return int64(e.Attempt) }),
			column[stmt.Ints](all, func(e *entry) int64 { return int64(e.crashes) }),
			column[stmt.Ints](all, func(e *entry) int64 { return number(e.transactional) }),
			column[stmt.Bytes](all, func(e *entry) string { return e.lockName }),
			column[stmt.Texts](all, func(e *entry) string { return e.owner }),
			column[stmt.Texts](all, func(e *entry) string { return e.Instance }),
			column[stmt.Ints](all, func(e *entry) int64 { return e.Start.UnixMicro() }),
			column[stmt.Ints](all, func(e *entry) int64 { return e.Start.Add(e.Duration).UnixMicro() }),
			column[stmt.Texts](all, func(e *entry) string { return string(e.Outcome) }),
			column[stmt.Bytes](all, func(e *entry) string { return e.Error }),
			column[stmt.Ints](all, func(e *entry) int64 {
				switch {
				case e.open():
					return math.MaxInt64
				case e.Outcome == latestSuccess:
					return e.Start.Add(successLife).UnixMicro()
				}
				return expires.UnixMicro()
			}),
		)
		if err != nil {
			return err
		}
	}
	return nil
}

func column[L ~[]V, T, V any](rows []T, value func(T) V) L {
	list := make(L, len(rows))
	for i, row := range rows {
		list[i] = value(row)
	}
	return list
}
