package tasks

// An ordered key's row serves one request at a time. The others stay in
// sqllock_task_requests, as its line, where only that key's turn reads them.

import (
	"context"
	"slices"

	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

var (
	firstInLine = statement("first_in_line")
	lineBefore  = statement("line_before")
)

// advanceLines drops what has been cancelled, and gives each key that is resting the first in its line.
func (v *view) advanceLines(ctx context.Context, keys []string) error {
	if !v.queue.ordered {
		return nil
	}
	var free []*state
	byLine := map[string]*state{}
	for _, key := range keys {
		s := v.states[key]
		if s.cancelledTo > 0 {
			if err := v.db.Query(ctx, lineBefore, store.Collect(&v.served), []byte(v.queue.line(key)), s.cancelledTo); err != nil {
				return err
			}
		}
		if s.phase() == resting && key != v.queue.settings() && !v.partial[key] {
			free, byLine[v.queue.line(key)] = append(free, s), s
		}
	}
	advance := scanRequests(func(line []byte, first request, damage error) {
		s := byLine[string(line)]
		if damage != nil { // its terms have only its trace
			v.unreadable[s.key] = damage
		}
		if s.phase() == resting { // a list may be padded
			s.advance(first, v.now)
			v.served = append(v.served, first.id)
		}
	})
	for chunk := range slices.Chunk(free, min(v.listSize(), 128)) {
		lines := column[stmt.Bytes](chunk, func(s *state) string { return v.queue.line(s.key) })
		if err := v.db.Query(ctx, firstInLine, advance, lines, column[stmt.Ints](chunk, func(s *state) int64 { return s.cancelledTo })); err != nil {
			return err
		}
	}
	return nil
}

// withRings ends a statement's rows with a ring for each ordered key among them. So the two
// commit together, and padding the list repeats only a ring.
func withRings(rows []insertion) []insertion {
	var rings []insertion
	var rung map[string]bool
	for _, r := range rows {
		if r.ring == nil || rung[r.ring.key] {
			continue
		}
		if rung == nil {
			rung = map[string]bool{}
		}
		rings, rung[r.ring.key] = append(rings, *r.ring), true
	}
	return append(slices.Clip(rows), rings...)
}
