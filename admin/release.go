package admin

import (
	"context"
	"errors"
	"slices"

	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/leases"
	"github.com/sqllock/sqllock/internal/store"
	"github.com/sqllock/sqllock/sqldb"
)

var evict = statement("evict")

// ErrNeedsForce is Release's refusal to end a session that locks share, or that may
// have gone on to other work.
var ErrNeedsForce = errors.New("sqllock: the holder's session may hold other keys, which would be lost too")

// ErrChanged is Release's refusal when the key's holders are not those of [Eviction.IfVersion].
var ErrChanged = errors.New("sqllock: the key's holders have changed since they were listed")

// An Eviction names the key to release.
type Eviction struct {
	Namespace, Key string
	// Force allows the session of an advisory holder or of a txlock to be ended, and on MySQL that of a
	// forupdate holder that cannot be verified.
	Force bool
	// IfVersion, unless empty, is the [Lock.Version] that the key must still have.
	IfVersion string
}

// NeedsForce reports whether Release refuses this holder without [Eviction.Force].
func (l Lock) NeedsForce() bool { return l.Strategy == "advisory" || l.unproven }

// Release takes a key from all its holders, and returns them. Each is told with
// lock.ErrLost, and fails the guard from now on.
//
// A uniquekey holder keeps others out until it has heard or its lease runs out.
// The session of any other holder is ended, which frees the key at once.
func Release(ctx context.Context, db *sqldb.DB, e Eviction) ([]Lock, error) {
	if err := keys.Check(e.Key); err != nil {
		return nil, err
	}
	key := keys.Encode(e.Namespace, e.Key)
	holders, err := list(ctx, db, []byte(key[:len(key)-1]), []byte(key+"\x01"))
	holders = slices.DeleteFunc(holders, func(l Lock) bool { return l.Namespace != e.Namespace || l.Key != e.Key })
	if err != nil {
		return nil, err
	}
	if e.IfVersion != "" && (len(holders) == 0 || holders[0].Version != e.IfVersion) {
		return nil, ErrChanged
	}
	if !e.Force && slices.ContainsFunc(holders, Lock.NeedsForce) {
		return nil, ErrNeedsForce
	}

	ended := map[int64]bool{}
	for i, l := range holders {
		// While others were being ended, this holder may have let its session go.
		if l.Session != 0 && i > 0 {
			if held, err := l.stillHeld(ctx, store.Of(db)); err != nil {
				return holders[:i], err
			} else if !held {
				holders[i].Evicted = true
				continue
			}
		}
		err := store.Of(db).Run(ctx, func(c *store.Conn) (err error) {
			if l.Session != 0 && !ended[l.Session] {
				err = c.EndSession(ctx, l.Session)
			} else if l.Session == 0 && !l.Evicted {
				_, err = c.Exec(ctx, evict, []byte(l.row.Key), l.row.Owner, leases.Evicted+l.row.Owner)
			}
			return err
		})
		if err != nil && !store.Is(err, store.NoSession) {
			return holders[:i], err
		}
		ended[l.Session], holders[i].Evicted = true, true
	}
	return holders, nil
}
