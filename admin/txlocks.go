package admin

import (
	"cmp"
	"context"

	"github.com/sqllock/sqllock/internal/fencerow"
	"github.com/sqllock/sqllock/internal/keys"
	"github.com/sqllock/sqllock/internal/leases"
	"github.com/sqllock/sqllock/internal/store"
)

// waitedFor reports whether a row shows that someone has waited for its key, and returns that.
func waitedFor(row leases.Row) (key string, waited bool) {
	key, tag, text := keys.Parent(row.Key)
	note, _ := keys.ParseNote(text)
	return key, tag == keys.Ticket || tag == keys.Note && note.Strategy == fencerow.Txlock
}

// txlocksIn returns the txlocks on those keys of rows that someone has waited for. It leaves out
// one whose key has a lease in listed, as a LockTx with a session lock takes both.
func txlocksIn(ctx context.Context, s *store.Store, rows map[string]leases.Row, listed []Lock) (locks []Lock, err error) {
	waited := map[string]leases.Row{}
	for _, row := range rows {
		key, ok := waitedFor(row)
		if own, exists := rows[key]; ok && (!exists || own.Owner == fencerow.Txlock) { // or else a lease is in the way
			waited[key] = row
		}
	}
	for _, l := range listed {
		delete(waited, keys.Encode(l.Namespace, l.Key))
	}
	for key, row := range waited {
		h, err := txlockOn(ctx, s, key)
		if err != nil {
			return nil, err
		}
		if h.Session == 0 {
			continue
		}
		l := Lock{Strategy: fencerow.Txlock, Mode: Exclusive, Holder: h.Client, HeldFor: cmp.Or(h.Age, row.Age()), Session: h.Session, row: row, grant: h.Transaction, unproven: true}
		l.Namespace, l.Key = keys.Decode(key)
		if row.Age() <= l.HeldFor {
			l.Waiters = 1
		}
		locks = append(locks, l)
	}
	return locks, nil
}

func txlockOn(ctx context.Context, s *store.Store, key string) (h fencerow.Holder, err error) {
	err = s.Quick(ctx, func(c *store.Conn) error {
		h, err = fencerow.HolderOf(ctx, c, s.Dialect(), key)
		return err
	})
	return h, err
}

// stillHeld asks the server again about a holder that has a session.
func (l Lock) stillHeld(ctx context.Context, s *store.Store) (bool, error) {
	if l.Strategy != fencerow.Txlock {
		return l.readNote(ctx, s)
	}
	h, err := txlockOn(ctx, s, keys.Encode(l.Namespace, l.Key))
	return h.Transaction == l.grant, err
}
