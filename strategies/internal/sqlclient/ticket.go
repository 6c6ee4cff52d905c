package sqlclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sqllock/sqllock/internal/leases"
	"github.com/sqllock/sqllock/internal/pause"
	"github.com/sqllock/sqllock/lock/driver"
	"github.com/sqllock/sqllock/strategies/internal/sessions"
)

type ticket struct {
	*leases.Grant
	client *Client
	key    string
	place  string
	shared bool
	seen   atomic.Bool      // a look has found its row
	signal *sessions.Signal // which the ticket behind it waits for

	served chan struct{} // closed when its turn has come, or it has left
	left   chan struct{}
	serve  sync.Once
	leave  sync.Once

	// These belong to AwaitTurn.
	ahead   string // the row of the ticket last seen ahead
	backoff pause.Backoff
}

// index is the ticket's position among the local ones. The queues' mutex is held.
func (t *ticket) index() int {
	i, _ := slices.BinarySearchFunc(t.client.queues.local[t.key], t.place, func(other *ticket, place string) int { return strings.Compare(other.place, place) })
	return i
}

// behindLocal returns a signal from a ticket of this client that t cannot overtake, or nil.
func (t *ticket) behindLocal() <-chan struct{} {
	q := &t.client.queues
	q.mu.Lock()
	defer q.mu.Unlock()
	i := t.index()
	if i == 0 {
		return nil
	}
	previous := q.local[t.key][i-1]
	if !t.shared || !previous.shared {
		return previous.left
	}
	select {
	case <-previous.served:
		return nil
	default: // the writer that stops that reader stops this one
		return previous.served
	}
}

// look returns the row of the ticket just ahead, or nothing.
func (t *ticket) look(ctx context.Context) (string, error) {
	ahead, written, err := t.client.look(ctx, t.key, t.shared, t.place)
	if err == nil && written == 0 {
		err = fmt.Errorf("%w: the ticket expired", driver.ErrLost)
	}
	if err == nil {
		t.seen.Store(true)
	}
	return ahead, err
}

// AwaitTurn implements driver.Turns. Only a client's first ticket in line asks the
// database, and it waits for the ticket just ahead of it.
func (c *Client) AwaitTurn(ctx context.Context, g driver.Grant, d time.Duration) (waited bool, err error) {
	t, start := g.(*ticket), time.Now()
	until := start.Add(d)
	for moved := t.behindLocal(); moved != nil; moved = t.behindLocal() {
		waited = true
		t.signal.TakeSoon(0, sessions.Likely)
		select {
		case <-moved:
		case <-time.After(time.Until(until)):
			if !t.seen.Load() && d > 0 {
				_, err = t.look(ctx)
			}
			return true, cmp.Or(err, driver.ErrBusy)
		case <-ctx.Done():
			return true, ctx.Err()
		}
	}
	for ; ; waited = true {
		ahead, err := t.look(ctx)
		switch {
		case err != nil:
			return waited, err
		case ahead == "":
			t.signal.TakeSoon(sessions.SignalDelay, sessions.Contended)
			t.serve.Do(func() { close(t.served) })
			return waited, nil
		case time.Since(start) >= min(d, pause.PollInterval): // too late to wait for all of d
			return true, driver.ErrBusy
		}
		t.signal.TakeSoon(0, sessions.Contended)
		// A ticket that is still there when its signal is free has none, or has died.
		if ahead != t.ahead {
			t.ahead, t.backoff = ahead, pause.Polling()
		} else if err := pause.For(ctx, min(t.backoff.Next(), time.Until(until))); err != nil {
			return true, err
		}
		if err := c.Signals.AwaitRelease(ctx, ahead, t.TTL(), d); errors.Is(err, driver.ErrBusy) {
			t.ahead = ""
			return true, err
		}
	}
}

func (t *ticket) Release(ctx context.Context) error {
	defer t.leave.Do(func() {
		q := &t.client.queues
		q.mu.Lock()
		i := t.index()
		q.local[t.key] = slices.Delete(q.local[t.key], i, i+1)
		if len(q.local[t.key]) == 0 {
			delete(q.local, t.key)
		}
		q.mu.Unlock()
		t.serve.Do(func() { close(t.served) })
		close(t.left)
		t.signal.Release(ctx)
	})
	return t.Grant.Release(ctx)
}
