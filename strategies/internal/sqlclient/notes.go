package sqlclient

import (
	"cmp"
	"context"

	"github.com/sqllock/sqllock/internal/held"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/leases"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/lock/driver"
)

// A server shows a session's locks without their keys or their holders, if at
// all. So a lock that lasts is given a note: an expiring row, for people. It is
// believed only while the server agrees, and nothing else depends on it.

// minNoteTTL keeps the renewal of notes rare.
const minNoteTTL = held.DefaultTTL

// A Marker is a grant whose holder the server does not name, as InnoDB does not for a row lock.
type Marker interface {
	// Mark is Check, and returns the name of a MySQL named lock that the session
	// holds only while it holds the grant, or nothing.
	Mark(ctx context.Context) (string, error)
}

// A Held is a grant that can be given a note.
type Held interface {
	// Check has the session say its id.
	Check(ctx context.Context) error
	store.Pinned
}

// NoteSoon writes a note unless Withdraw is called first.
func (c *Client) NoteSoon(r driver.Request, g Held) *leases.Notice {
	key, note := r.Key, keys.SessionNote{Strategy: c.strategy, Shared: r.Shared, ID: r.ID}
	n := &leases.Notice{Table: c.Leases, TTL: max(r.TTL, minNoteTTL), Key: func(ctx context.Context, _ string) (_ string, err error) {
		note, mark := note, ""
		if m, ok := g.(Marker); ok {
			mark, err = m.Mark(ctx)
		} else {
			err = g.Check(ctx)
		}
		note.ID = cmp.Or(mark, note.ID)
		note.Session = g.Pin().SessionID()
		return note.Row(key), err
	}}
	n.PostAfter(keys.NoteDelay)
	return n
}
