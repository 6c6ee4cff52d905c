package lock

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sqllock/sqllock/internal/pause"
)

// noticeDelay is how long a writer waits before it takes a ticket, which
// holds new readers back. Most waits are over sooner, and cost no write.
const noticeDelay = pollInterval

// A ticket is a caller's place in the store's queue for a key. It is renewed like
// any hold, and given up once the caller has the key or stops waiting.
type ticket struct {
	*hold
	shared bool
	waited bool          // for another ticket
	served chan struct{} // closed when its turn has come, or it has left
	left   chan struct{}
}

var errTicketLost = errors.New("sqllock: the ticket expired")

// queue returns once nobody who came earlier should go first. The ticket is nil
// if the caller did not need one.
func (a *attempt) queue(key string) (*ticket, error) {
	switch {
	case a.locker.queue == nil && a.config.fair:
		return nil, fmt.Errorf("%w: this driver has no queue, so it cannot be Fair", ErrUnsupported)
	case a.locker.queue == nil || !a.config.fair && !a.config.shared:
		return nil, nil
	}
	for backoff := pause.Polling(); ; {
		t, err := a.queueOnce(key)
		if err == nil {
			return t, nil
		}
		t.leave()
		if errors.Is(err, errNoAnswer) && !a.outOfTime() {
			a.noteSilence(key, err)
		} else if !errors.Is(err, errTicketLost) {
			return nil, err
		}
		if err := backoff.Wait(a.ctx); err != nil {
			return nil, err
		}
	}
}

func (a *attempt) queueOnce(key string) (*ticket, error) {
	if !a.config.fair || a.waitLimit == 0 {
		if contested, err := a.contested(key); err != nil || !contested {
			return nil, err
		}
		if a.outOfTime() {
			return nil, ErrBusy
		}
	}
	t, err := a.enqueue(key, a.config.ttl)
	for err == nil {
		err = a.awaitTurn(t, serverWait)
		if !errors.Is(err, ErrBusy) || a.outOfTime() {
			break
		}
		err = nil
	}
	return t, err
}

func (a *attempt) contested(key string) (contested bool, err error) {
	if a.locker.turns == nil {
		all, err := a.listTickets(key)
		return slices.ContainsFunc(all, a.yieldsTo), err
	}
	err = bounded(a.ctx, a.patience(0), func(ctx context.Context) (err error) {
		contested, err = a.locker.turns.Contested(ctx, key, a.config.shared)
		return err
	})
	return contested, err
}

func (a *attempt) enqueue(key string, ttl time.Duration) (*ticket, error) {
	r := a.request(key)
	r.TTL = ttl
	h, err := a.grant(r, a.locker.queue.Enqueue)
	if err != nil {
		return nil, err
	}
	h.key = key
	t := &ticket{hold: h, shared: a.config.shared, served: make(chan struct{}), left: make(chan struct{})}
	l := a.locker
	l.mu.Lock()
	defer l.mu.Unlock()
	l.keep(h)
	l.tickets[h.id] = t
	return t, nil
}

// awaitTurn may return ErrBusy after about limit, before the caller's wait is over.
func (a *attempt) awaitTurn(t *ticket, limit time.Duration) error {
	if a.locker.turns == nil {
		return a.awaitTurnInList(t)
	}
	if closed(t.gone) { // its row may last a little longer, but is no longer renewed
		return errTicketLost
	}
	d := a.remaining(limit)
	err := bounded(a.ctx, a.patience(2*d), func(ctx context.Context) error {
		waited, err := a.locker.turns.AwaitTurn(ctx, t.grant, d)
		t.waited = t.waited || waited
		return err
	})
	if errors.Is(err, ErrLost) {
		return errTicketLost
	}
	if err == nil {
		close(t.served)
	}
	return err
}

// leave does nothing on a nil ticket.
func (t *ticket) leave() {
	if t == nil {
		return
	}
	l := t.locker
	l.tasks.Go(func(context.Context) {
		_ = t.free() // or else it expires
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.tickets, t.id)
		if !closed(t.served) {
			close(t.served)
		}
		close(t.left)
	})
	select {
	case <-t.left:
	case <-time.After(pause.Slow):
	}
}

// holdBackReaders takes a ticket for a writer that is kept waiting, and sets
// p.withdraw to give it up. The writer itself waits for no ticket.
func (a *attempt) holdBackReaders(p *place) {
	if a.locker.queue == nil || a.config.fair || p.mode != exclusive || p.withdraw != nil {
		return
	}
	notice := *a // the writer goes on changing its own
	notice.ctx, notice.cancel = context.WithCancelCause(a.ctx)
	done := make(chan struct{})
	timer := time.AfterFunc(noticeDelay, func() {
		defer close(done)
		for notice.ctx.Err() == nil {
			t, err := notice.enqueue(p.key, notice.config.ttl)
			if err != nil {
				_ = pause.For(notice.ctx, serverWait) // the writer's own calls report the cause
				continue
			}
			select {
			case <-t.gone:
			case <-notice.ctx.Done():
			}
			t.leave()
		}
	})
	p.withdraw = func() {
		notice.cancel(nil)
		if !timer.Stop() {
			<-done
		}
	}
}
