package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/leases"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/sqldb"
)

var (
	keysFrom     = statement("keys_from")
	oldestKeys   = statement("oldest_keys")
	rowsInRanges = statement("rows_in_ranges")
)

// MaxPage is the most keys that Find and LongestHeld return at once.
const MaxPage = 1000

// A Query selects a page of keys.
type Query struct {
	// Namespace is empty for every namespace.
	Namespace string
	// Contains is looked for in keys and in holders. Case and surrounding spaces are ignored.
	Contains string
	// From is empty for the first page, and otherwise what Find returned as next.
	From string
	// Limit counts keys, each of which may have several holders. It is 100 if zero.
	Limit int
}

// Find returns the holders of a page of keys, and where the next page starts, if
// there is one. It only reads, and does not wait as Locks does, so it misses a
// forupdate or advisory lock that has been held for less than 200 ms.
func Find(ctx context.Context, db *sqldb.DB, q Query) (locks []Lock, next string, err error) {
	limit := cmp.Or(q.Limit, 100)
	first, before := bounds(q.Namespace)
	search := keys.NewSearch(q.Contains)
	locks, err = readPage(ctx, store.Of(db), limit, func(c *store.Conn, now int64) (page []string, _ error) {
		next = ""
		for from, size := max(first, q.From), 2*limit; ; size = min(4*size, 10_000) {
			rows, err := readKeys(ctx, c, keysFrom, []byte(from), []byte(before), now, size)
			for _, row := range rows {
				key, found := matches(row, search)
				if !found || slices.Contains(page, key) {
					continue
				}
				if len(page) == limit {
					next = row.Key
					return page, err
				}
				page = append(page, key)
			}
			if err != nil || len(rows) < size {
				return page, err
			}
			from = rows[size-1].Key + "\x00"
		}
	})
	return locks, next, err
}

// matches reports whether a row can stand for a holder that is being searched for, and returns its encoded key.
func matches(row leases.Row, search keys.Search) (key string, found bool) {
	if !search.In(row.Key) && !search.In(row.Holder) && !strings.Contains(string(search), "\x00") {
		return "", false // which spares decoding most rows
	}
	key, held := heldKey(row.Key)
	_, name := keys.Decode(key)
	if _, waited := waitedFor(row); waited { // its holder is a waiter, and a txlock may have the key
		return key, search.In(name)
	}
	return key, held && (search.In(name) || search.In(row.Holder))
}

// LongestHeld returns the holders of the n keys that have been held longest, the longest
// first. It reads as Find does, and an empty namespace stands for all. It passes over
// keys that start with "sqllock:", as the library holds some of its own for good.
func LongestHeld(ctx context.Context, db *sqldb.DB, namespace string, n int) ([]Lock, error) {
	for limit := n; ; limit = min(4*limit, MaxPage) { // again if dead holders' notes took up the page
		var page []string
		locks, err := readPage(ctx, store.Of(db), limit, func(c *store.Conn, now int64) (_ []string, err error) {
			page, err = oldest(ctx, c, namespace, now, limit)
			return page, err
		})
		slices.SortStableFunc(locks, func(a, b Lock) int { return cmp.Compare(b.HeldFor, a.HeldFor) })
		kept := map[[2]string]bool{}
		locks = slices.DeleteFunc(locks, func(l Lock) bool {
			id := [2]string{l.Namespace, l.Key}
			if len(kept) < n {
				kept[id] = true
			}
			return !kept[id]
		})
		if err != nil || len(kept) == n || len(page) < limit || limit == MaxPage {
			return locks, err
		}
	}
}

// oldest returns the n encoded keys with the oldest rows that can stand for a holder, and up to n
// that have been waited for, which a txlock may have.
func oldest(ctx context.Context, c *store.Conn, namespace string, now int64, n int) ([]string, error) {
	from, before := bounds(namespace)
	// The prefix counts only where a key starts: a note can have it further on, in its mark.
	reserved, namespaced := []byte(keys.Reserved), []byte(keys.Within("", keys.Reserved))
	for size := 4 * n; ; size *= 16 { // again if most rows were waiters or readers
		rows, err := readKeys(ctx, c, oldestKeys, []byte(from), []byte(before), now, reserved, namespaced, size)
		var page, awaited []string
		for _, row := range rows {
			key, held := heldKey(row.Key)
			if _, waited := waitedFor(row); waited {
				awaited = appendNew(awaited, key, n)
			} else if held {
				page = appendNew(page, key, n)
			}
		}
		if err != nil || len(page) == n || len(rows) < size {
			for _, key := range awaited { // a wait's age is not a holder's, so it takes no other key's place
				page = appendNew(page, key, 2*n)
			}
			return page, err
		}
	}
}

func appendNew(page []string, key string, limit int) []string {
	if len(page) < limit && !slices.Contains(page, key) {
		return append(page, key)
	}
	return page
}

// Holders returns the holders of one key. It reads as Find does.
func Holders(ctx context.Context, db *sqldb.DB, namespace, key string) ([]Lock, error) {
	if err := keys.Check(key); err != nil {
		return nil, err
	}
	return readPage(ctx, store.Of(db), 1, func(*store.Conn, int64) ([]string, error) {
		return []string{keys.Encode(namespace, key)}, nil
	})
}

// bounds returns the range of a namespace's rows.
func bounds(namespace string) (from, before string) {
	if namespace == "" {
		return "\x00", strings.Repeat("\xff", driver.MaxKeyLen+1)
	}
	low, high := keys.Namespace(namespace)
	return string(low), string(high)
}

// heldKey returns the encoded key that a row belongs to, and whether the row can stand for a holder.
func heldKey(row string) (key string, held bool) {
	_, tag, _ := keys.Parent(row)
	return keys.Encode(keys.Decode(row)), tag != keys.Ticket && tag != keys.Leader
}

func readKeys(ctx context.Context, c *store.Conn, st *stmt.Statement, args ...any) (rows []leases.Row, err error) {
	err = c.Query(ctx, st, func(scan store.Scan) error {
		var r leases.Row
		err := scan(&r.Key, &r.Holder)
		rows = append(rows, r)
		return err
	}, args...)
	return rows, err
}

// readPage returns the locks on the encoded keys that choose picks.
func readPage(ctx context.Context, s *store.Store, limit int, choose func(c *store.Conn, now int64) ([]string, error)) ([]Lock, error) {
	if limit < 1 || limit > MaxPage {
		return nil, fmt.Errorf("sqllock: a page has 1 to %d keys, and not %d", MaxPage, limit)
	}
	defer s.Use()(context.WithoutCancel(ctx))
	var rows map[string]leases.Row
	err := s.Run(ctx, func(c *store.Conn) error {
		now, err := store.Now(ctx, c)
		if err != nil {
			return err
		}
		page, err := choose(c, now.UnixMicro())
		if err == nil {
			rows, err = rowsOf(ctx, c, page, now.UnixMicro())
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return locksIn(ctx, s, rows)
}

// rowsOf reads each key's own row and its children. They take three ranges, since longer
// keys and a namespace of the same name sort in between.
func rowsOf(ctx context.Context, c *store.Conn, page []string, now int64) (map[string]leases.Row, error) {
	rows := map[string]leases.Row{}
	for some := range slices.Chunk(page, 21) {
		var from, before stmt.Bytes
		for _, key := range some {
			from = append(from, key, keys.Child(key, keys.Permit, ""), keys.Child(key, keys.Note, ""))
			before = append(before, key+"\x00", keys.Child(key, keys.Permit+1, ""), key+"\x01")
		}
		err := c.Query(ctx, rowsInRanges, func(scan store.Scan) error {
			r := leases.Row{Now: now}
			err := scan(&r.Key, &r.Owner, &r.Holder, &r.Acquired, &r.Expires)
			r.Now = max(r.Now, r.Acquired)
			rows[r.Key] = r
			return err
		}, from, before, now)
		if err != nil {
			return nil, err
		}
	}
	return rows, nil
}
