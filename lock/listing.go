package lock

import (
	"context"
	"slices"

	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/lock/driver"
)

// This file waits in a driver.Queue that is no driver.Turns, by reading its list.

func (a *attempt) yieldsTo(other driver.Ticket) bool { return !a.config.shared || !other.Shared }

func (a *attempt) listTickets(key string) (all []driver.Ticket, err error) {
	err = bounded(a.ctx, a.patience(0), func(ctx context.Context) (err error) {
		all, err = a.locker.queue.Tickets(ctx, key)
		return err
	})
	return all, err
}

func (a *attempt) awaitTurnInList(t *ticket) error {
	backoff := pause.Polling()
	for before := 0; !closed(t.gone); {
		all, err := a.listTickets(t.key)
		if err != nil {
			return err
		}
		n := slices.IndexFunc(all, func(other driver.Ticket) bool { return other.ID == t.id })
		switch {
		case n < 0:
			return errTicketLost
		case !slices.ContainsFunc(all[:n], a.yieldsTo):
			close(t.served)
			return nil
		case a.outOfTime():
			return ErrBusy
		case n < before:
			backoff.Reset() // the queue is moving
		}
		before = n

		// Only this locker's first in line polls. The others follow it.
		if moved := a.locker.follow(t, all[:n]); moved != nil {
			err = a.sleep(t.ttl, moved)
		} else {
			err = a.sleep(backoff.Next(), t.gone)
		}
		if err != nil {
			return err
		}
	}
	return errTicketLost
}

// follow returns a signal from a local ticket that t cannot overtake, or nil.
func (l *Locker) follow(t *ticket, ahead []driver.Ticket) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, each := range slices.Backward(ahead) {
		switch other := l.tickets[each.ID]; {
		case other == nil:
		case !t.shared || !other.shared:
			return other.left
		case !closed(other.served): // the writer that stops that reader stops this one
			return other.served
		}
	}
	return nil
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
