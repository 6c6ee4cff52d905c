package sqlclient

import (
	"context"
	"database/sql"
	"embed"
	"strings"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/stmt"
	"github.com/sqllock/sqllock/internal/store"
)

// Readers' and writers' tickets have a range of keys each. A ticket yields only to one that
// has an earlier place and was written no later, so tickets cannot wait in a circle.

const (
	readerTickets = "s"
	writerTickets = "w"
	sharedSuffix  = "/shared"
	// lastPlace is after every place.
	lastPlace = "g"
)

//go:embed *.sql
var files embed.FS

var ticketAhead = stmt.Load(files)("ticket_ahead")

// ticketKey spells a ticket's row. A place starts with a hexadecimal digit.
func ticketKey(key, place string, shared bool) string {
	if shared {
		return keys.Child(key, keys.Ticket, readerTickets+place+sharedSuffix)
	}
	return keys.Child(key, keys.Ticket, writerTickets+place)
}

// ticketPlace returns what orders the tickets in a row's key.
func ticketPlace(row string) string {
	_, _, suffix := keys.Parent(row)
	return strings.TrimLeft(suffix, readerTickets+writerTickets)
}

// ticketShared reports whether a ticket's row is a reader's.
func ticketShared(row string) bool { return strings.HasSuffix(row, sharedSuffix) }

// rowAhead returns the row of the last ticket that the one at place must yield
// to, or nothing, and when that one was itself written, or zero if it is gone. With no
// place, it answers for a caller that has no ticket.
func (c *Client) rowAhead(ctx context.Context, key string, shared bool, place string) (ahead string, written int64, err error) {
	if place == "" {
		place = lastPlace
	}
	bound := func(suffix string) []byte { return []byte(keys.Child(key, keys.Ticket, suffix)) }
	readersEnd := bound(readerTickets + place)
	if shared {
		readersEnd = bound(readerTickets) // a reader yields to no other
	}
	var own sql.NullInt64
	var rows [2][]byte
	err = c.Store.Vital(ctx, func(conn *store.Conn) error {
		return conn.Query(ctx, ticketAhead, store.Into(&own, &rows[0], &rows[1]), []byte(ticketKey(key, place, shared)),
			bound(readerTickets), readersEnd, bound(writerTickets), bound(writerTickets+place))
	})
	for _, row := range rows {
		if len(row) > 0 && (ahead == "" || ticketPlace(string(row)) > ticketPlace(ahead)) {
			ahead = string(row)
		}
	}
	return ahead, own.Int64, err
}
