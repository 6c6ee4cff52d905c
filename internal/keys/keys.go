// Package keys spells the keys that drivers and tables see.
//
// A key outside any namespace is stored as it is. A NUL byte starts an escape:
// NUL NUL is the user's own NUL, and NUL with a tag joins parts. No two
// different inputs therefore have one spelling, and the rows that belong to a
// key sort directly after it.
package keys

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Limits on what users give, in bytes.
const (
	MaxKey       = 1024
	MaxNamespace = 128
)

// MaxKeys is lock.MaxKeys.
const MaxKeys = 512

// Reserved starts the keys of the library's own locks.
const Reserved = "sqllock:"

// LeaderPrefix starts the key of an election.
const LeaderPrefix = Reserved + "leader:"

// OnlyTried reports whether a stored key is one of the library's own that nobody waits
// for: that of a job, a request or a task queue.
func OnlyTried(stored string) bool {
	if !strings.Contains(stored, Reserved) {
		return false
	}
	_, key := Decode(stored)
	return strings.HasPrefix(key, Reserved) && !strings.HasPrefix(key, LeaderPrefix)
}

// ErrInvalid is lock.ErrInvalidKey.
var ErrInvalid = errors.New("sqllock: invalid key")

// Check refuses a user's key that is empty or too long.
func Check(key string) error {
	if len(key) == 0 || len(key) > MaxKey {
		return fmt.Errorf("%w: it is %d bytes, and must be 1 to %d", ErrInvalid, len(key), MaxKey)
	}
	return nil
}

// CheckNamespace refuses a namespace that is too long.
func CheckNamespace(name string) error {
	if len(name) > MaxNamespace {
		return fmt.Errorf("namespace is %d bytes, over the limit of %d", len(name), MaxNamespace)
	}
	return nil
}

// EncodeAll checks and spells the keys of one call. It sorts them, which keeps two
// callers from each holding what the other wants, and drops duplicates.
func EncodeAll(namespace string, given []string) ([]string, error) {
	encoded := make([]string, len(given))
	for i, key := range given {
		if err := Check(key); err != nil {
			return nil, err
		}
		encoded[i] = Encode(namespace, key)
	}
	slices.Sort(encoded)
	encoded = slices.Compact(encoded)
	if len(encoded) == 0 || len(encoded) > MaxKeys {
		return nil, fmt.Errorf("%w: %d keys were given, and there must be 1 to %d", ErrInvalid, len(encoded), MaxKeys)
	}
	return encoded, nil
}

// Describe names the keys of one call in a message.
func Describe(given []string) string {
	if len(given) == 1 {
		return fmt.Sprintf("%.100q", given[0])
	}
	return fmt.Sprintf("one of %d keys", len(given))
}

// Quote names a stored key in a message.
func Quote(stored string) string {
	_, key := Decode(stored)
	return Describe([]string{key})
}

// A Tag says what follows it.
type Tag byte

// The tags.
const (
	inNamespace Tag = ':'
	Permit      Tag = '#' // a slot number
	Entry       Tag = 'e' // the fence row on which txlocks queue on InnoDB
	Note        Tag = 'h' // who holds a session lock
	Task        Tag = 'k' // a task's key, after its kind
	Leader      Tag = 'l' // a leader's name
	Ordered     Tag = 'o' // the queue of a kind's ordered tasks
	Ticket      Tag = 'q' // a waiter
	Reader      Tag = 'r' // a shared holder
	Run         Tag = 't' // a record in a job's history
	Line        Tag = 'w' // the ordered requests that wait for their turn
	Cause       Tag = 'x' // why a request's outcome is unknown, after its label
	Worker      Tag = 'y' // an instance of a task queue, after its namespace
)

// Encode spells key in namespace.
func Encode(namespace, key string) string {
	if namespace == "" {
		return escape(key)
	}
	return Within(namespace, key)
}

// Within spells key so that even the empty namespace has a range of its own.
func Within(namespace, key string) string {
	return Child(escape(namespace), inNamespace, escape(key))
}

// Namespace returns the bounds, both excluded, of what Within spells.
func Namespace(namespace string) (after, before []byte) {
	return Children(escape(namespace), inNamespace)
}

// Workers returns the bounds, both excluded, of the rows in which a namespace's task queues announce their kinds.
func Workers(namespace string) (after, before []byte) { return Children(escape(namespace), Worker) }

func escape(s string) string { return strings.ReplaceAll(s, "\x00", "\x00\x00") }

// Child spells a row that belongs to the encoded key.
func Child(key string, tag Tag, suffix string) string {
	return key + "\x00" + string(rune(tag)) + suffix
}

// Children returns the bounds, both excluded, of the children with a tag.
func Children(key string, tag Tag) (after, before []byte) {
	return []byte(Child(key, tag, "")), []byte(Child(key, tag+1, ""))
}

// Slot spells the nth permit of a key. The first is the key itself, so a plain
// lock is a semaphore of one.
func Slot(key string, n int) string {
	if n == 0 {
		return key
	}
	return Child(key, Permit, strconv.Itoa(n))
}

// Decode undoes Encode, and any Child after it.
func Decode(stored string) (namespace, key string) {
	for parent, tag, _ := Parent(stored); tag != 0; parent, tag, _ = Parent(stored) {
		stored = parent
	}
	var part []byte
	for i := 0; i < len(stored); i++ {
		if stored[i] != 0 {
			part = append(part, stored[i])
			continue
		}
		i++ // a tag follows each NUL
		if i < len(stored) && Tag(stored[i]) == inNamespace {
			namespace, part = string(part), nil
		} else {
			part = append(part, 0)
		}
	}
	return namespace, string(part)
}

// Parent undoes Child. The tag is zero if stored is not a child.
func Parent(stored string) (key string, tag Tag, suffix string) {
	key = stored
	for i := 0; i+1 < len(stored); i++ {
		if stored[i] != 0 {
			continue
		}
		i++
		if stored[i] != 0 && Tag(stored[i]) != inNamespace {
			key, tag, suffix = stored[:i-1], Tag(stored[i]), stored[i+1:]
			if tag != Permit { // only a permit has children of its own
				break
			}
		}
	}
	return key, tag, suffix
}
