// Package admin looks at and mends the locks in a database, whichever SQL strategy
// and process holds them. Jobs are controlled through package scheduler.
package admin

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sqllock/sqllock/internal/dialect"
	"github.com/sqllock/sqllock/internal/fencerow"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/leases"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/sqldb"
)

//go:embed *.sql
var files embed.FS

var (
	statement = stmt.Load(files)
	stillHeld = map[string]*stmt.Statement{"advisory": statement("advisory_held", dialect.Sessions), "forupdate": statement("anchor_held", dialect.Sessions)}
)

// A Mode is how a key is held.
type Mode string

// The modes. A semaphore's first permit shows as Exclusive.
const (
	Exclusive Mode = "exclusive"
	Shared    Mode = "shared"
	Permit    Mode = "permit"
)

// A Lock is one holder of one key. A txlock is listed, with the strategy "txlock", while someone
// waits for it and for up to a minute after, except on SQLite. Its holder is the server's name for the client.
type Lock struct {
	Namespace, Key string
	Strategy       string
	Mode           Mode
	Holder         string // "hostname:pid"
	HeldFor        time.Duration
	// Expires, for uniquekey, is when the lease ends unless it is renewed.
	Expires time.Time
	// Session, for the other strategies, is the database session that the lock ends with.
	Session int64
	// Waiters counts the key's tickets: each fair caller, each reader held back,
	// and each process with a writer that has waited for 100 ms. A caller that
	// is not fair has none while it queues behind a holder on its own Locker.
	// For a txlock it is at least one, if someone has begun to wait since that took the key.
	Waiters int
	// Evicted means that Release has been called, and the holder has yet to let go.
	Evicted bool
	// Version is the same for all the holders of a key, and changes when one comes, goes
	// or is evicted. It is for [Eviction.IfVersion].
	Version string

	row leases.Row
	// grant tells this hold from any other.
	grant string
	// unproven means that the key is held, but perhaps no longer by Session.
	unproven bool
}

// Locks lists the locks that are held, by namespace and key. It takes a third of a
// second, the time in which a holder of a session lock makes itself known.
func Locks(ctx context.Context, db *sqldb.DB) ([]Lock, error) {
	return list(ctx, db, []byte{0}, bytes.Repeat([]byte{0xff}, driver.MaxKeyLen+1))
}

func list(ctx context.Context, db *sqldb.DB, after, before []byte) ([]Lock, error) {
	s := store.Of(db)
	table, err := leases.Open(s, "admin", 2)
	if err != nil {
		return nil, err
	}
	defer table.Close(context.WithoutCancel(ctx))
	if !s.Dialect().Has(dialect.SingleWriter) {
		if err := pause.For(ctx, keys.NoteDelay*3/2); err != nil {
			return nil, err
		}
	}
	rows, err := table.Between(ctx, after, before)
	if err != nil {
		return nil, err
	}

	return locksIn(ctx, s, rows)
}

// locksIn reads the locks out of all the rows of some keys.
func locksIn(ctx context.Context, s *store.Store, rows map[string]leases.Row) (locks []Lock, err error) {
	waiters := map[[2]string]int{}
	for _, row := range rows {
		l := Lock{Strategy: "uniquekey", Mode: Exclusive, Holder: row.Holder, HeldFor: row.Age(), row: row, grant: fmt.Sprintf("%q %q", row.Key, row.Owner)}
		l.Namespace, l.Key = keys.Decode(row.Key)
		switch _, tag, _ := keys.Parent(row.Key); tag {
		case keys.Ticket:
			waiters[[2]string{l.Namespace, l.Key}]++
			continue
		case keys.Note:
			if held, err := l.readNote(ctx, s); err != nil {
				return nil, err
			} else if held {
				locks = append(locks, l)
			}
			continue
		case keys.Leader:
			continue
		case keys.Reader:
			l.Mode = Shared
		case keys.Permit:
			l.Mode = Permit
		}
		if !row.Shared() && row.Owner != fencerow.Txlock { // which only reserves the key
			l.Expires, l.Evicted = time.UnixMicro(row.Expires).UTC(), strings.HasPrefix(row.Owner, leases.Evicted)
			locks = append(locks, l)
		}
	}
	txlocks, err := txlocksIn(ctx, s, rows, locks)
	if err != nil {
		return nil, err
	}
	locks = append(locks, txlocks...)
	for i, l := range locks {
		locks[i].Waiters = max(l.Waiters, waiters[[2]string{l.Namespace, l.Key}])
	}
	slices.SortFunc(locks, func(a, b Lock) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Key, b.Key), cmp.Compare(b.HeldFor, a.HeldFor))
	})
	locks = withoutSuperseded(locks)
	setVersions(locks)
	return locks, nil
}

func setVersions(locks []Lock) {
	grants := map[[2]string][]string{}
	for _, l := range locks {
		id := [2]string{l.Namespace, l.Key}
		grants[id] = append(grants[id], l.grant)
	}
	versions := map[[2]string]string{}
	for id, all := range grants {
		slices.Sort(all)
		sum := sha256.Sum256([]byte(strings.Join(all, "\n")))
		versions[id] = hex.EncodeToString(sum[:8])
	}
	for i, l := range locks {
		locks[i].Version = versions[[2]string{l.Namespace, l.Key}]
	}
}

// readNote reports whether the server agrees with a note, which outlives a holder that dies.
func (l *Lock) readNote(ctx context.Context, s *store.Store) (held bool, err error) {
	key, _, text := keys.Parent(l.row.Key)
	note, ok := keys.ParseNote(text)
	if !ok || stillHeld[note.Strategy] == nil {
		return false, nil
	}
	l.Strategy, l.Session, l.HeldFor = note.Strategy, note.Session, l.row.Age()+keys.NoteDelay
	l.unproven = note.Strategy == "forupdate" && s.Dialect().Has(dialect.NamedLocks) && !note.Marked()
	l.grant += fmt.Sprint(" ", l.row.Acquired) // a session's mark outlasts one hold
	named := key
	if _, tag, _ := keys.Parent(key); tag == keys.Permit {
		l.Mode = Permit
	} else if note.Shared {
		l.Mode = Shared
		if s.Dialect().Has(dialect.NamedLocks) {
			named = keys.Child(key, keys.Reader, note.ID)
		}
	}
	err = s.Quick(ctx, func(c *store.Conn) error {
		name, ask := keys.AdvisoryOf(keys.ForLocks, c.Database, named), stillHeld[note.Strategy]
		if note.Marked() {
			name.Text, ask = note.ID, stillHeld["advisory"]
		}
		return c.Query(ctx, ask, store.Into(&held), []byte(key), name.ID, name.Text, note.Session, l.row.Acquired)
	})
	return held, err
}

// withoutSuperseded drops a note that a later holder's contradicts. InnoDB says
// that a row is locked, but not by whom.
func withoutSuperseded(locks []Lock) (kept []Lock) {
	later := map[[2]string]Mode{} // Exclusive if any later holder is
	for _, l := range slices.Backward(locks) {
		key, _, _ := keys.Parent(l.row.Key)
		id := [2]string{l.Strategy, key}
		if l.Session != 0 && later[id] != "" && (l.Mode != Shared || later[id] != Shared) {
			later[id] = Exclusive
			continue
		}
		later[id], kept = l.Mode, append(kept, l)
	}
	slices.Reverse(kept)
	return kept
}
