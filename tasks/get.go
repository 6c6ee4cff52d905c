package tasks

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

var (
	mergedKeys    = statement("merged_keys")
	requestedKeys = statement("requested_keys")
)

// ErrNotFound means that Get knows nothing of a key.
var ErrNotFound = errors.New("sqllock: no task has this key, or it ended over a day ago")

// Get says what became of a key. One that is [Done] or [Cancelled] is remembered for at
// least a day, with its time and attempts. One that was discarded is not.
func (q *Queue) Get(ctx context.Context, kind, key string) (Info, error) {
	plain, err := q.checkedQueue(kind, key)
	if err != nil {
		return Info{}, err
	}
	found, err := q.getAll(ctx, plain, []string{key})
	if err != nil || len(found) == 0 {
		return Info{}, cmp.Or(err, fmt.Errorf("%w: %.100q of kind %q", ErrNotFound, key, kind))
	}
	return found[0], nil
}

// getAll is Get for several keys of one kind. It returns those that it knows, by key.
func (q *Queue) getAll(ctx context.Context, plain queue, wanted []string) (found []Info, err error) {
	err = q.store.Run(ctx, func(conn *store.Conn) error {
		found = nil
		now, err := store.Now(ctx, conn)
		if err != nil {
			return err
		}
		for _, in := range plain.andTwin() {
			more, err := (&view{Queue: q, db: conn, queue: in, now: now.UnixMicro()}).get(ctx, wanted)
			if err != nil {
				return err
			}
			found = append(found, more...)
		}
		return nil
	})
	// Of a key with both ordered and other requests, what is unfinished matters most.
	urgency := func(i Info) int { return slices.Index([]State{Delayed, Waiting, Running, Dead}, i.State) }
	slices.SortStableFunc(found, func(a, b Info) int {
		return cmp.Or(cmp.Compare(a.Key, b.Key), cmp.Compare(urgency(b), urgency(a)), b.Time.Compare(a.Time))
	})
	return slices.CompactFunc(found, func(a, b Info) bool { return a.Key == b.Key }), err
}

// get describes the wanted keys. Those that the first reading may have got wrong are read again:
//
//   - An ordered key that seems to be at rest, as an exchange may have moved its request from
//     the line to the row between the readings of the two.
//   - A key whose requests were crowded out by those of another. It is read by itself.
func (v *view) get(ctx context.Context, wanted []string) ([]Info, error) {
	var rows []string
	for _, key := range wanted {
		rows = append(rows, v.queue.row(key))
	}
	found, err := v.describe(ctx, rows)
	if err != nil {
		return nil, err
	}
	var atRest []string
	var readings [][]string
	for _, row := range rows {
		switch {
		case v.partial[row] && len(rows) > 1:
			readings = append(readings, []string{row})
		case v.queue.ordered && v.states[row].phase() == resting:
			atRest = append(atRest, row)
		}
	}
	for _, rows := range append(readings, atRest) {
		again, err := v.describe(ctx, rows)
		if err != nil {
			return nil, err
		}
		found = slices.DeleteFunc(found, func(i Info) bool { return v.states[v.queue.row(i.Key)] != nil })
		found = append(found, again...)
	}
	return found, nil
}

// MaxSearch is how many keys Search looks through for a part of one.
const MaxSearch = 200_000

// Search finds up to limit tasks by key, in any state, of one kind or, if that is empty, of all.
// If some have exactly the key text, with or without its surrounding spaces, it returns those.
// Otherwise it returns those whose key contains it, ignoring case. complete is false if it
// stopped at the limit, or after [MaxSearch] keys.
func (q *Queue) Search(ctx context.Context, kind, text string, limit int) (found []Info, complete bool, err error) {
	if limit < 1 || limit > MaxList {
		return nil, false, fmt.Errorf("%w: a search finds 1 to %d tasks, and not %d", ErrInvalid, MaxList, limit)
	}
	if kind != "" {
		if err := checkKind(kind); err != nil {
			return nil, false, err
		}
	}
	exact, err := q.inEachKind(ctx, kind, slices.Compact([]string{text, strings.TrimSpace(text)}))
	if err == nil {
		found, err = q.getEach(ctx, exact, limit+1)
	}
	complete = true
	if err == nil && len(found) == 0 {
		var similar []Info
		similar, complete, err = q.keysContaining(ctx, kind, keys.NewSearch(text))
		if err == nil {
			found, err = q.getEach(ctx, similar, limit+1)
		}
	}
	if err != nil {
		return nil, false, err
	}
	return found[:min(len(found), limit)], complete && len(found) <= limit, nil
}

// inEachKind pairs each valid key with the kind, or with every kind that has rows.
func (q *Queue) inEachKind(ctx context.Context, kind string, wanted []string) (pairs []Info, err error) {
	kinds := []string{kind}
	if kind == "" {
		err = q.store.Run(ctx, func(conn *store.Conn) error {
			kinds = nil
			return q.eachStored(ctx, conn, func(_ string, plain queue) error { kinds = append(kinds, plain.kind); return nil })
		})
	}
	for _, kind := range slices.Compact(kinds) {
		for _, key := range wanted {
			if keys.Check(key) == nil {
				pairs = append(pairs, Info{Kind: kind, Key: key})
			}
		}
	}
	return pairs, err
}

// getEach returns the first of the wanted tasks that it finds, up to limit. They are sorted by kind.
func (q *Queue) getEach(ctx context.Context, wanted []Info, limit int) (found []Info, err error) {
	for len(wanted) > 0 && len(found) < limit {
		kind := wanted[0].Kind
		var ofKind []string
		for len(wanted) > 0 && wanted[0].Kind == kind && len(found)+len(ofKind) < limit {
			ofKind, wanted = append(ofKind, wanted[0].Key), wanted[1:]
		}
		more, err := q.getAll(ctx, q.queueOf(kind), ofKind)
		if err != nil {
			return nil, err
		}
		found = append(found, more...)
	}
	return found, nil
}

// keysContaining returns the kinds and keys that match, in order.
func (q *Queue) keysContaining(ctx context.Context, kind string, search keys.Search) (found []Info, complete bool, err error) {
	after, before := keys.Namespace(q.namespace)
	if kind != "" {
		after, before = []byte(q.queueOf(kind).plain), []byte(q.queueOf(kind).plain+"\x01")
	}
	err = q.store.Run(ctx, func(conn *store.Conn) error {
		found, complete = nil, true
		for _, table := range []*stmt.Statement{mergedKeys, requestedKeys} {
			read := 0
			err := conn.Query(ctx, table, func(scan store.Scan) error {
				var row string
				err := scan(&row)
				read++
				if key := keyOfRow(row); key != "" && search.In(key) {
					_, kind := keys.Decode(row)
					found = append(found, Info{Kind: kind, Key: key})
				}
				return err
			}, after, before, MaxSearch)
			if err != nil {
				return err
			}
			complete = complete && read < MaxSearch
		}
		return nil
	})
	slices.SortFunc(found, func(a, b Info) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Key, b.Key)) })
	return slices.Compact(found), complete, err
}
