package keys

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// A Purpose keeps the names of different kinds of advisory lock apart.
type Purpose string

// The purposes. Their spelling is part of what released processes lock on.
const (
	ForLocks   Purpose = "lock"
	ForSignals Purpose = "bell" // which only wake waiters
)

// An Advisory is what a server calls the advisory lock of a key.
type Advisory struct {
	ID   int64  // on Postgres
	Text string // on MySQL, whose names are server-wide and at most 64 characters
}

// AdvisoryOf names the advisory lock of an encoded key. database is empty on Postgres.
func AdvisoryOf(p Purpose, database, key string) Advisory {
	sum := sha256.Sum256([]byte(string(p) + "\x00" + database + "\x00" + key))
	return Advisory{ID: int64(binary.BigEndian.Uint64(sum[:])), Text: Reserved + hex.EncodeToString(sum[:24])}
}

// NoteDelay is how long a session lock is held before it gets a note, which spares
// short holds the cost.
const NoteDelay = 200 * time.Millisecond

// A SessionNote says that a session holds a key.
type SessionNote struct {
	Strategy string
	Shared   bool
	Session  int64
	ID       string // of the request, or the session's mark
}

// markPrefix starts every mark, and no request's ID.
const markPrefix = Reserved + "mark:"

// NewMark returns the name of a lock by which a session can be recognised.
func NewMark() string { return markPrefix + rand.Text() }

// Marked reports whether the note's ID is a mark.
func (n SessionNote) Marked() bool { return strings.HasPrefix(n.ID, markPrefix) }

// Row spells the note's row.
func (n SessionNote) Row(key string) string {
	return Child(key, Note, fmt.Sprint(n.Strategy, " ", n.Shared, " ", n.Session, " ", n.ID))
}

// ParseNote reads what follows the tag in a note's row.
func ParseNote(suffix string) (n SessionNote, ok bool) {
	fields := strings.Fields(suffix)
	if len(fields) != 4 {
		return n, false
	}
	session, err := strconv.ParseInt(fields[2], 10, 64)
	return SessionNote{fields[0], fields[1] == "true", session, fields[3]}, err == nil
}
